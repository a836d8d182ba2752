"""A model as people read it: estimates, their uncertainty, and how the fit went."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from dlinear.results.model import Model
from dlinear.results.rendering import Section, Table, json_number, number, printable
from dlinear.sources.levels import level_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_UPPER_TAIL = 0.975
_MOST_ROWS_SHOWN = 500
_STATISTICS = {
    "r_squared": "R-squared",
    "adj_r_squared": "Adjusted R-squared",
    "f_statistic": "F statistic",
    "f_p_value": "p-value of F",
    "residual_se": "Residual standard error",
    "deviance": "Deviance",
    "null_deviance": "Null deviance",
    "aic": "AIC",
    "bic": "BIC",
    "df_model": "Model degrees of freedom",
    "df_resid": "Residual degrees of freedom",
}


class Summary:
    """Prints as text, and shows as HTML in a notebook."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @property
    def statistics(self) -> dict[str, float | None]:
        """Measures of the whole fit, such as `r_squared` or `deviance`. None is undefined."""
        return dict(self.model.fit.statistics)

    @property
    def table(self) -> pd.DataFrame:
        """Estimates with 95% intervals, by term; for more than two classes, by class and term."""
        return self._table.drop(columns="flag")

    @property
    def flagged(self) -> dict[str, str]:
        """The terms that are "constant", "dependent" or "separated"."""
        flags = zip(self._names, self._table["flag"], strict=True)
        return {name: flag for name, flag in flags if flag}

    @property
    def odds_ratios(self) -> pd.DataFrame:
        """A logistic model's estimates and intervals, as factors on the odds."""
        if self.model.classes is None:
            raise AttributeError("Only a logistic model has odds ratios.")
        with np.errstate(over="ignore"):
            return np.exp(self._table[["estimate", "ci_low", "ci_high"]])

    def plot(self) -> "Figure":
        """The estimates with their intervals."""
        from dlinear.results.plots import plot_coefficients

        table = self.table.set_axis(self._names)
        is_slope = self._table.index.get_level_values("term") != self.model.terms[0].name
        return plot_coefficients(table[is_slope] if self.model.fit_intercept else table)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        model, flagged = self.model, self.flagged
        terms = {
            name: {key: json_number(value) for key, value in row.items()}
            | {"flag": flagged.get(name)}
            for name, row in zip(self._names, self.table.to_dict("records"), strict=True)
        }
        content: dict[str, Any] = {"kind": model.kind, "target": model.target, "terms": terms}
        content |= model.fit.model_dump(mode="json", exclude={"scale"})
        if classes := model.classes:
            positive = None if classes.positive is None else classes.labels[classes.positive]
            content |= {
                "classes": list(classes.labels),
                "positive": positive,
                "threshold": classes.threshold_value,
            }
        return content

    def section(self) -> Section:
        model, fit = self.model, self.model.fit
        notes = list(fit.notes)
        if (hidden := len(self._table) - _MOST_ROWS_SHOWN) > 0:
            notes.append(f"{hidden:,} more terms are in summary().table, and in --json.")
        statistics = [[_STATISTICS[key], number(value)] for key, value in fit.statistics.items()]
        tables = [Table([], self._facts()), self._estimates(), Table([], statistics)]
        return Section(
            f"{model.kind.capitalize()} regression of {printable(model.target)}",
            fit.warnings,
            [table for table in tables if table.rows],
            notes,
        )

    def __repr__(self) -> str:
        return str(self.section())

    def _repr_html_(self) -> str:
        return self.section().to_html()

    @cached_property
    def _table(self) -> pd.DataFrame:
        model = self.model
        first = 0 if model.fit_intercept else 1
        terms = model.terms[first:]
        estimate = model.coefficients[first:].T
        std_error = np.array([term.std_errors for term in terms], float).reshape(estimate.T.shape).T
        flag = np.array([term.flags for term in terms], object).reshape(estimate.T.shape).T
        index = pd.Index([term.name for term in terms], name="term")
        if model.classes and len(estimate) > 1:
            labels = model.classes.labels
            if self._has_reference_class:
                estimate, std_error, flag = estimate[1:] - estimate[0], std_error[1:], flag[1:]
                labels = labels[1:]
            index = pd.MultiIndex.from_product([labels, index], names=["class", "term"])
        estimate = np.where(flag == "separated", np.nan, estimate).ravel()
        table = pd.DataFrame({"estimate": estimate, "std_error": std_error.ravel()}, index=index)

        statistic = table["estimate"] / table["std_error"]
        if model.classes:
            tail, reach = ndtr(-statistic.abs()), ndtri(_UPPER_TAIL)
        else:
            freedom = model.fit.statistics.get("df_resid") or np.nan
            tail, reach = stdtr(freedom, -statistic.abs()), stdtrit(freedom, _UPPER_TAIL)
        return table.assign(
            statistic=statistic,
            p_value=2 * tail,
            ci_low=table["estimate"] - reach * table["std_error"],
            ci_high=table["estimate"] + reach * table["std_error"],
            flag=[each or "" for each in flag.ravel()],
        )

    @property
    def _has_reference_class(self) -> bool:
        classes = self.model.classes
        return classes is not None and classes.positive is None and not self.model.fit.alpha

    @cached_property
    def _names(self) -> list[str]:
        return [key if isinstance(key, str) else f"{key[0]}: {key[1]}" for key in self._table.index]

    def _estimates(self) -> Table:
        table = self._table.head(_MOST_ROWS_SHOWN)
        columns = {"estimate": [number(value, undefined="") for value in table["estimate"]]}
        if self.model.fit.cov_type:
            statistic = "z" if self.model.classes else "t"
            for key, title, digits in [
                ("std_error", "std error", 6),
                ("statistic", statistic, 4),
                ("p_value", "p-value", 3),
                ("ci_low", "2.5%", 5),
                ("ci_high", "97.5%", 5),
            ]:
                columns[title] = [number(value, digits, "") for value in table[key]]
        if self.model.classes:
            ratios = self.odds_ratios["estimate"].head(_MOST_ROWS_SHOWN)
            columns["odds ratio"] = [number(value, 5, "") for value in ratios]
        if any(table["flag"]):
            columns["flag"] = list(table["flag"])
        names = map(printable, self._names)
        return Table(["term", *columns], list(zip(names, *columns.values(), strict=False)))

    def _facts(self) -> list[list[str]]:
        model, fit, parameters = self.model, self.model.fit, self.model.parameters
        outcome = "converged" if fit.converged else "NOT CONVERGED"
        passes = f"{fit.n_passes} pass{'es' * (fit.n_passes != 1)}"
        facts: dict[str, object] = {
            "Rows": f"{fit.n_rows:,} used, {fit.n_dropped:,} dropped",
            "Weights": model.weight,
            "Solver": f"{fit.solver}, {outcome}, {passes}",
        }
        if fit.alpha:
            chosen = ", chosen by cross-validation" if model.search else ""
            facts["Penalty"] = f"alpha {fit.alpha:.6g}{chosen}; l1_ratio {parameters['l1_ratio']}"
        if classes := model.classes:
            if classes.positive is not None:
                rule = f" ({classes.threshold})" if isinstance(classes.threshold, str) else ""
                facts["Positive class"] = classes.labels[classes.positive]
                facts["Threshold"] = number(classes.threshold_value) + rule
            facts["Reference class"] = classes.labels[0] if self._has_reference_class else None
            facts["Balance"] = parameters["balance"]
            facts["Prevalence"] = parameters["prevalence"]
        references = [
            f"{feature.name}[{level_name(feature.levels[feature.reference])}]"
            for feature in model.features
            if feature.levels and feature.reference is not None
        ]
        facts["Reference levels"] = ", ".join(references) or None
        facts["Standard errors"] = fit.cov_type
        return [[name, printable(value)] for name, value in facts.items() if value is not None]
