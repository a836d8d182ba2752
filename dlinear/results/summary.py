"""A model as people read it: estimates, their uncertainty, and how the fit went."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dlinear.results.combinations import with_tests
from dlinear.results.hypotheses import Hypotheses
from dlinear.results.model import Model
from dlinear.results.rendering import Section, Table, json_number, number, printable
from dlinear.stats.arrays import Ints
from dlinear.terms.terms import INTERCEPT
from dlinear.terms.variables import Numeric

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Past this many rows of estimates, the features with the most terms are cut short.
_MOST_ROWS_SHOWN = 500
_RATIOS = {"logit": "odds ratio", "log": "rate ratio"}
_STATISTICS = {
    "r_squared": "R-squared",
    "adj_r_squared": "Adjusted R-squared",
    "within_r_squared": "Within R-squared",
    "f_statistic": "F statistic",
    "f_p_value": "p-value of F",
    "residual_se": "Residual standard error",
    "deviance": "Deviance",
    "null_deviance": "Null deviance",
    "dispersion": "Dispersion",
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

    @cached_property
    def tests(self) -> pd.DataFrame:
        """By feature, the Wald test that all its terms are zero: `statistic`, `p_value`, `df`."""
        return Hypotheses(self.model).by_feature()

    @property
    def flagged(self) -> dict[str, str]:
        """The terms that are "constant", "absorbed", "dependent" or "separated"."""
        flags = zip(self.names, self._table["flag"], strict=True)
        return {name: flag for name, flag in flags if flag}

    @property
    def level_rows(self) -> pd.Series:
        """The number of training rows in each level, references included."""
        return pd.Series(self._level_rows, dtype="int64", name="rows")

    @property
    def ranges(self) -> pd.DataFrame:
        """The `mean`, `min` and `max` of each numeric variable in training."""
        ranges = {
            variable.name: (variable.mean, variable.low, variable.high)
            for variable in self.model.terms.variables
            if isinstance(variable, Numeric) and variable.mean is not None
        }
        return pd.DataFrame.from_dict(ranges, "index", float, ["mean", "min", "max"])

    @property
    def odds_ratios(self) -> pd.DataFrame:
        """A logistic model's estimates and intervals, as factors on the odds."""
        return self._ratios("logit")

    @property
    def rate_ratios(self) -> pd.DataFrame:
        """Under a log link, the estimates and intervals as factors on the mean."""
        return self._ratios("log")

    def _ratios(self, link: str) -> pd.DataFrame:
        if self.model.link.name != link:
            raise AttributeError(f"Only a model with a {link} link has {_RATIOS[link]}s.")
        with np.errstate(over="ignore"):
            return np.exp(self._table[["estimate", "ci_low", "ci_high"]])

    def plot(self) -> "Figure":
        """The estimates with their intervals."""
        from dlinear.results.plots import plot_coefficients

        table = self.table.set_axis(self.names)
        is_slope = self._table.index.get_level_values("term") != INTERCEPT
        return plot_coefficients(table[is_slope] if self.model.fit_intercept else table)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON."""
        model, flagged = self.model, self.flagged
        terms = {
            name: {key: json_number(value) for key, value in row.items()}
            | {"flag": flagged.get(name)}
            for name, row in zip(self.names, self.table.to_dict("records"), strict=True)
        }
        content: dict[str, Any] = {"kind": model.kind, "target": model.target, "terms": terms}
        content |= model.fit.model_dump(mode="json", exclude={"scale"})
        if model.estimates.covariance:
            content["tests"] = {
                name: {key: json_number(value) for key, value in row.items()}
                for name, row in self.tests.to_dict("index").items()
            }
        if model.distribution:
            content |= model.distribution.model_dump(exclude={"null_intercept"})
        if model.effects:
            content["absorbed"] = model.effects.sizes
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
        if (hidden := len(self._table) - len(self.shown)) > 0:
            notes.append(f"{hidden:,} more terms are in summary().table, and in the JSON output.")
        tables = [
            Table([], self.facts()),
            self._estimates(),
            self._joint_tests(),
            Table([], self.measures()),
            self._ranges(),
        ]
        kind = model.distribution.family.replace("_", " ") if model.distribution else model.kind
        return Section(
            f"{kind.capitalize()} regression of {printable(model.target)}",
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
        estimate = model.coefficients.T
        std_error = np.full(estimate.shape, model.estimates.std_errors or np.nan, float)
        flag = np.full(estimate.shape, "", object)
        for name, places in model.estimates.flags.items():
            flag[tuple(np.array(places, int).reshape(-1, 2).T)] = name
        estimate, std_error, flag = (each[:, first:] for each in (estimate, std_error, flag))
        index = pd.Index(model.terms.names()[first:], name="term")
        if model.classes and len(estimate) > 1:
            labels = model.classes.labels
            if self._has_reference_class:
                estimate, std_error, flag = estimate[1:] - estimate[0], std_error[1:], flag[1:]
                labels = labels[1:]
            index = pd.MultiIndex.from_product([labels, index], names=["class", "term"])
        estimate = np.where(flag == "separated", np.nan, estimate).ravel()
        table = pd.DataFrame({"estimate": estimate, "std_error": std_error.ravel()}, index=index)
        return with_tests(table, model).assign(flag=flag.ravel())

    @property
    def _has_reference_class(self) -> bool:
        classes = self.model.classes
        return classes is not None and classes.positive is None and not self.model.fit.alpha

    @cached_property
    def names(self) -> list[str]:
        return [key if isinstance(key, str) else f"{key[0]}: {key[1]}" for key in self._table.index]

    @cached_property
    def shown(self) -> Ints:
        """The rows of the table that are printed. Every feature has at least one."""
        first = 0 if self.model.fit_intercept else 1
        runs = [slice(0, 1), *self.model.terms.placement().features][first:]
        sizes = np.array([run.stop - run.start for run in runs])
        if not (n_terms := int(sizes.sum())):  # there are only absorbed effects
            return np.empty(0, np.int64)
        n_classes = len(self._table) // n_terms
        most = _MOST_ROWS_SHOWN
        while most > 1 and n_classes * np.minimum(sizes, most).sum() > _MOST_ROWS_SHOWN:
            most -= 1
        terms = np.concatenate([np.arange(run.start, run.stop)[:most] for run in runs]) - first
        return (n_terms * np.arange(n_classes)[:, None] + terms).ravel()

    def measures(self) -> list[list[str]]:
        statistics = self.model.fit.statistics
        return [[_STATISTICS[key], number(value)] for key, value in statistics.items()]

    def _joint_tests(self) -> Table:
        """For the features that have several terms."""
        tests = (
            self.tests[self.tests["df"] > 1].itertuples() if self.model.estimates.covariance else ()
        )
        rows = [
            [printable(name), number(df), number(statistic, 4), number(p_value, 3)]
            for name, statistic, p_value, df in tests
        ]
        statistic = "chi-squared" if self.model.fit.df_tests is None else "F"
        return Table(["all terms of", "df", statistic, "p-value"], rows)

    def _ranges(self) -> Table:
        ranges = self.ranges.dropna()
        rows = [[printable(name), *map(number, row)] for name, *row in ranges.itertuples()]
        return Table(["in training", *ranges.columns], rows)

    def _estimates(self) -> Table:
        table = self._table.iloc[self.shown]
        columns = {"estimate": [number(value, undefined="") for value in table["estimate"]]}
        if self.model.fit.cov_type:
            statistic = "z" if self.model.fit.df_tests is None else "t"
            for key, title, digits in [
                ("std_error", "std error", 6),
                ("statistic", statistic, 4),
                ("p_value", "p-value", 3),
                ("ci_low", "2.5%", 5),
                ("ci_high", "97.5%", 5),
            ]:
                columns[title] = [number(value, digits, "") for value in table[key]]
        if (link := self.model.link.name) in _RATIOS:
            ratios = self._ratios(link)["estimate"].iloc[self.shown]
            columns[_RATIOS[link]] = [number(value, 5, "") for value in ratios]
        counts = self._level_rows.get
        if any(rows := [counts(name) for name in table.index.get_level_values("term")]):
            columns["rows"] = [number(count, undefined="") for count in rows]
        if any(table["flag"]):
            columns["flag"] = list(table["flag"])
        names = (printable(self.names[row]) for row in self.shown)
        return Table(["term", *columns], list(zip(names, *columns.values(), strict=False)))

    @cached_property
    def _level_rows(self) -> dict[str, int]:
        terms = self.model.terms
        rows: dict[str, int] = {}
        for feature in terms.features:
            if feature.rows:
                rows |= dict(zip(terms.cell_names(feature), feature.rows, strict=True))
        return rows

    def _references(self) -> str:
        terms, shown = self.model.terms, []
        for feature in terms.features:
            if len(feature.variables) == 1 and feature.references:
                name = terms.cell_names(feature)[feature.references[0]]
                rows = self._level_rows.get(name)
                shown.append(f"{name} ({rows:,} row{'s' * (rows != 1)})" if rows else name)
        return ", ".join(shown)

    def facts(self) -> list[list[str]]:
        model, fit, parameters = self.model, self.model.fit, self.model.parameters
        outcome = "converged" if fit.converged else "NOT CONVERGED"
        passes = f"{fit.n_passes} pass{'es' * (fit.n_passes != 1)}"
        facts: dict[str, object] = {
            "Rows": f"{fit.n_rows:,} used, {fit.n_dropped:,} dropped",
            "Weights": model.weight,
            "Solver": f"{fit.solver}, {outcome}, {passes}",
        }
        if distribution := model.distribution:
            facts["Link"], facts["Power"] = distribution.link, distribution.power
            facts["Theta"] = distribution.theta and number(distribution.theta)
        facts["Offset"] = model.terms.offset and model.terms.offset.name
        facts["Exposure"] = model.terms.exposure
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
        facts["Reference levels"] = self._references() or None
        if model.effects:
            facts["Absorbed levels"] = _counts(model.effects.sizes)
        facts["Standard errors"] = fit.cov_type
        facts["Clusters"] = _counts(fit.clusters) or None
        return [[name, printable(value)] for name, value in facts.items() if value is not None]


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
