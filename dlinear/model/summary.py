"""A model as people read it: the estimates, and how the fit went."""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from dlinear.docstrings import documented
from dlinear.model.combinations import DEFAULT_LEVEL, check_level, with_tests
from dlinear.model.hypotheses import Hypotheses
from dlinear.model.inflation import inflation, why_no_inflation
from dlinear.model.model import Model, Penalised
from dlinear.model.rendering import Displayed, Section, Table, json_number, number, printable
from dlinear.stats.arrays import Bools, Ints

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Past this many rows of estimates, the features with the most terms are cut short.
_MOST_ROWS_SHOWN = 500
_MOST_CLASSES_SHOWN = 20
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


@documented()
class Summary(Displayed):
    """A model's estimates with their uncertainty, as an estimator's `summary` returns them.

    It prints as text, and shows as HTML in a notebook. A model that estimates its dispersion, as a
    linear one does, has t and F tests. The others have z and chi-squared tests.

    Attributes
    ----------
    model : Model
        The record that is summarised, with the fields of the model file.
    level : float
        The coverage of the intervals.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> homes = pd.DataFrame({
    ...     "area": [50, 60, 80, 100, 120, 140],
    ...     "zone": ["a", "b", "c", "a", "b", "c"],
    ...     "price": [150, 210, 280, 270, 320, 430],
    ... })
    >>> summary = dl.LinearRegression().fit(homes, "price").summary()
    >>> summary
    Linear regression of price
    ...
    """

    def __init__(self, model: Model, level: float = DEFAULT_LEVEL) -> None:
        check_level(level)
        self.model, self.level = model, level

    @property
    def statistics(self) -> dict[str, float | None]:
        """dict: Measures of the whole fit. One that is undefined is None.

        A linear model has `r_squared`, `adj_r_squared`, `residual_se`, `f_statistic`, `f_p_value`,
        `df_model` and `df_resid`, and with absorbed effects `within_r_squared`. A logistic one has
        `deviance`, `null_deviance`, `aic`, `bic` and `df_resid`. A GLM has `deviance`,
        `null_deviance`, `dispersion`, `df_resid` and `aic`. Those that are not valid for the fit,
        such as the F test under robust errors, are left out.

        Examples
        --------
        >>> round(summary.statistics["r_squared"], 3)
        0.99
        """
        return dict(self.model.fit.statistics)

    @property
    def table(self) -> pd.DataFrame:
        """pandas.DataFrame: The estimates with their tests and intervals, by term.

        The columns are `estimate`, `std_error`, `statistic`, `p_value`, `ci_low` and `ci_high`.
        All but the first are NaN where there is no standard error, and a separated term has no
        estimate either. The terms of smooths and random effects have no tests. With more than two
        classes, the index is the class and the term, and an unpenalised model shows each class
        against the first.

        Examples
        --------
        >>> summary.table.round(2)
                   estimate  std_error  statistic  p_value  ci_low  ci_high
        term
        Intercept     42.99      19.34       2.22     0.16  -40.21   126.19
        area           2.23       0.22      10.33     0.01    1.30     3.15
        zone[b]       21.60      15.35       1.41     0.29  -44.46    87.66
        zone[c]       67.06      16.80       3.99     0.06   -5.21   139.34
        """
        return self._table.drop(columns="flag")

    @cached_property
    def tests(self) -> pd.DataFrame:
        """pandas.DataFrame: For each feature, the Wald test that all its terms are zero.

        The columns are `statistic`, `p_value` and `df`. The first two are NaN for a feature that
        cannot be tested. A model without standard errors raises ValueError.

        Examples
        --------
        >>> summary.tests.round(3)
                 statistic  p_value  df
        feature
        area       106.764    0.009   1
        zone         8.325    0.107   2
        """
        return Hypotheses(self.model).by_feature()

    @cached_property
    def vif(self) -> pd.Series:
        """pandas.Series: Each feature's variance inflation factor, as R's `car::vif` gives it.

        It says how many times larger the estimate's variance is than if the feature were
        uncorrelated with the others. A feature of several terms has the generalised one. It is
        infinite for a dependent feature, and NaN for a constant one and under separation.
        `cov_type` does not change it. A model without standard errors, or of more than two
        classes, raises ValueError.

        Examples
        --------
        >>> summary.vif.round(2).to_dict()
        {'area': 1.25, 'zone': 1.25}
        """
        return inflation(self.model)["vif"]

    @property
    def penalties(self) -> pd.DataFrame:
        """pandas.DataFrame: A row for each smooth and each random effect, in the formula's order.

        `edf` is its effective degrees of freedom. `strength` is what REML chose to multiply its
        penalty by, beside the deviance. It is infinite for a straight line, and for a variance of
        zero. `std_dev` is a random effect's standard deviation, and NaN for a smooth.

        Examples
        --------
        >>> rows = pd.DataFrame({"g": list("aabbcc"), "y": [1, 3, 5, 7, 9, 11]})
        >>> dl.LinearRegression(formula="y ~ (1 | g)").fit(rows).summary().penalties.round(2)
                  edf  strength  std_dev
        feature
        (1 | g)  1.88      0.13     3.87
        """
        rows = {name: each.model_dump() for name, each in self.model.fit.penalties.items()}
        table = pd.DataFrame.from_dict(rows, "index", float, list(Penalised.model_fields))
        return table.fillna({"strength": np.inf}).rename_axis("feature")

    @property
    def flagged(self) -> dict[str, str]:
        """dict: The terms that are not ordinary estimates, each with the reason.

        A "constant" term has one value in all the rows. An "absorbed" one is explained by the
        absorbed effects, and a "dependent" one by other terms. A "separated" one predicts some
        rows perfectly, so that its estimate is infinite. A "bound" one is held at zero, or level
        with its neighbour, by `increasing` or `decreasing`.

        Examples
        --------
        >>> model = dl.LinearRegression().fit(homes.assign(floors=1), "price")  # warns
        >>> model.summary().flagged
        {'floors': 'constant'}
        """
        flags = zip(self._names, self._table["flag"], strict=True)
        return {name: flag for name, flag in flags if flag}

    @property
    def level_rows(self) -> pd.Series:
        """pandas.Series: The number of training rows in each level, reference levels included.

        Examples
        --------
        >>> summary.level_rows.to_dict()
        {'zone[a]': 2, 'zone[b]': 2, 'zone[c]': 2}
        """
        return pd.Series(self._level_rows, dtype="int64", name="rows")

    @property
    def ranges(self) -> pd.DataFrame:
        """pandas.DataFrame: The `mean`, `min` and `max` of each numeric variable in training.

        Examples
        --------
        >>> summary.ranges.round(1)
              mean   min    max
        area  91.7  50.0  140.0
        """
        ranges = {
            variable.name: (variable.mean, variable.low, variable.high)
            for variable in self.model.terms.numeric_variables.values()
            if variable.mean is not None
        }
        return pd.DataFrame.from_dict(ranges, "index", float, ["mean", "min", "max"])

    @property
    def odds_ratios(self) -> pd.DataFrame:
        """pandas.DataFrame: The exponentials of `estimate`, `ci_low` and `ci_high`, as odds ratios.

        Only a logistic model, or a GLM with the logit link, has this attribute.

        Examples
        --------
        >>> rows = pd.DataFrame({"dose": [0, 0, 0, 1, 1, 1], "cured": [0, 0, 1, 0, 1, 1]})
        >>> dl.LogisticRegression().fit(rows, "cured").summary().odds_ratios.round(2)
                   estimate  ci_low  ci_high
        term
        Intercept       0.5    0.05     5.51
        dose            4.0    0.13   119.23
        """
        return self._ratios("logit")

    @property
    def rate_ratios(self) -> pd.DataFrame:
        """pandas.DataFrame: The exponentials of `estimate`, `ci_low` and `ci_high`, as rate ratios.

        They are factors on the mean. Only a GLM with the log link has this attribute.

        Examples
        --------
        >>> rows = pd.DataFrame({"urban": [0, 0, 1, 1], "claims": [1, 3, 5, 7]})
        >>> dl.GLM(family="poisson").fit(rows, "claims").summary().rate_ratios.round(2)
                   estimate  ci_low  ci_high
        term
        Intercept       2.0    0.75     5.33
        urban           3.0    0.97     9.30
        """
        return self._ratios("log")

    def _ratios(self, link: str) -> pd.DataFrame:
        if self.model.link.name != link:
            raise AttributeError(f"Only a model with a {link} link has {_RATIOS[link]}s.")
        with np.errstate(over="ignore"):
            return np.exp(self._table[["estimate", "ci_low", "ci_high"]])

    def plot(self) -> "Figure":
        """Plot the estimates with their intervals.

        The intercept, smooths, random effects and vectors are left out. Of more than 40 terms,
        those with the largest test statistics are drawn, or the largest estimates if there are no
        standard errors.

        Returns
        -------
        matplotlib.figure.Figure
            A figure that a notebook shows, and that `savefig` writes to a file.

        Examples
        --------
        >>> figure = summary.plot()
        """
        from dlinear.model.plots import plot_coefficients

        model, table = self.model, self.table.set_axis(self._names)
        is_hidden = self._in_own_table | (np.arange(len(model.coefficients)) == 0)
        is_hidden = np.resize(is_hidden[not model.fit_intercept :], len(table))
        return plot_coefficients(table[~is_hidden], self.level)

    def to_dict(self) -> dict[str, Any]:
        """Convert the summary to plain values for JSON, as the command line prints them.

        Returns
        -------
        dict
            `kind` and `target`; `terms`, with each row of `table` and its `flag`; how the fit
            went, such as `n_rows`, `converged`, `statistics` and `warnings`; and where the model
            has them, its `tests`, `vif`, family, classes and absorbed effects. `level` is that of
            the intervals. NaN and infinity become None.

        Examples
        --------
        >>> content = summary.to_dict()
        >>> content["kind"], content["n_rows"], list(content["terms"])
        ('linear', 6, ['Intercept', 'area', 'zone[b]', 'zone[c]'])
        """
        model, terms = self.model, _json_rows(self.table, self._names)
        for term, flag in zip(self._names, self._table["flag"], strict=True):
            terms[term]["flag"] = flag or None
        content: dict[str, Any] = {"kind": model.kind, "target": model.target, "terms": terms}
        content |= model.fit.model_dump(mode="json", exclude={"scale"}) | {"level": self.level}
        if model.estimates.covariance:
            content["tests"] = _json_rows(self.tests, self.tests.index)
        if not why_no_inflation(model):
            content["vif"] = {name: json_number(value) for name, value in self.vif.items()}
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

    def _section(self) -> Section:
        model, fit = self.model, self.model.fit
        notes = list(fit.notes)
        if (hidden := len(self._table) - len(self._shown)) > 0:
            notes.append(f"{hidden:,} more terms are in summary().table, and in the JSON output.")
        tables = [
            Table([], self._facts()),
            self._estimates(),
            self._vectors(),
            self._penalties(),
            self._joint_tests(),
            Table([], self._measures()),
            self._ranges(),
        ]
        kind = model.distribution.family.replace("_", " ") if model.distribution else model.kind
        return Section(
            f"{kind.capitalize()} regression of {printable(model.target)}",
            fit.warnings,
            [table for table in tables if table.rows],
            notes,
        )

    @cached_property
    def _table(self) -> pd.DataFrame:
        model = self.model
        first = 0 if model.fit_intercept else 1
        estimate = model.coefficients.T
        std_error = np.full(estimate.shape, model.estimates.std_errors or np.nan, float)
        flag = np.full(estimate.shape, "", object)
        for name in model.estimates.flags:
            flag[model.has_flag(name)] = name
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
        table = with_tests(table, model, self.level)
        is_penalised = np.resize(model.is_penalised[first:], len(table))
        table.loc[is_penalised, ["statistic", "p_value"]] = np.nan
        return table.assign(flag=flag.ravel())

    @property
    def _has_reference_class(self) -> bool:
        classes = self.model.classes
        return classes is not None and classes.positive is None and not self.model.fit.alpha

    @cached_property
    def _names(self) -> list[str]:
        return _names_in(self._table.index)

    @cached_property
    def _shown(self) -> Ints:
        """The rows of the table that are printed. A smooth, random effect or vector has none."""
        first = 0 if self.model.fit_intercept else 1
        runs = [slice(0, 1), *self.model.terms.placement().features][first:]
        runs = [run for run in runs if not self._in_own_table[run].any()]
        sizes = np.array([run.stop - run.start for run in runs])
        n_terms = len(self._in_own_table) - first
        if not sizes.sum():  # as when there are only absorbed effects
            return np.empty(0, np.int64)
        n_classes = min(len(self._table) // n_terms, _MOST_CLASSES_SHOWN)
        most = _MOST_ROWS_SHOWN
        while most > 1 and n_classes * np.minimum(sizes, most).sum() > _MOST_ROWS_SHOWN:
            most -= 1
        terms = np.concatenate([np.arange(run.start, run.stop)[:most] for run in runs]) - first
        return (n_terms * np.arange(n_classes)[:, None] + terms).ravel()

    @cached_property
    def _vector_places(self) -> list[int]:
        """The positions of the vectors. A narrow sparse matrix is shown as an array is."""
        terms = self.model.terms
        if terms.matrix and terms.matrix.size <= _MOST_ROWS_SHOWN:
            return []
        return [k for k, feature in enumerate(terms.features) if feature.name in terms.shapes]

    @cached_property
    def _in_own_table(self) -> Bools:
        """(terms,): those of the features that have one line, in a table of their own."""
        return self.model.is_penalised | self.model.terms_of(self._vector_places)

    def _vectors(self) -> Table:
        terms, coefficients, rows = self.model.terms, self.model.coefficients, []
        for k in self._vector_places:
            own = coefficients[terms.placement().features[k]]
            figures = (
                number(len(own)),
                number(int(own.any(axis=1).sum())),
                number(np.abs(own).max()),
            )
            rows.append([printable(terms.features[k].name), *figures])
        return Table(["vector", "terms", "not zero", "largest"], rows)

    def _measures(self) -> list[list[str]]:
        statistics = self.model.fit.statistics
        return [[_STATISTICS[key], number(value)] for key, value in statistics.items()]

    def _penalties(self) -> Table:
        rows = [
            [printable(name), f"{edf:.2f}", number(strength, 4), number(std_dev, 4, "")]
            for name, edf, strength, std_dev in self.penalties.itertuples()
        ]
        return Table(["chosen by REML", "edf", "strength", "std dev"], rows)

    def _joint_tests(self) -> Table:
        """The tests of the features that have several terms."""
        if self.model.estimates.covariance is None:
            return Table([], [])
        is_shown = (self.tests["df"] > 1) & ~self.tests.index.isin(self.model.fit.penalties)
        tests = self.tests[is_shown].itertuples()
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
        table = self._table.iloc[self._shown]
        columns = {"estimate": [number(value, undefined="") for value in table["estimate"]]}
        if self.model.fit.cov_type:
            statistic = "z" if self.model.fit.df_tests is None else "t"
            for key, title, digits in [
                ("std_error", "std error", 6),
                ("statistic", statistic, 4),
                ("p_value", "p-value", 3),
                ("ci_low", f"{50 * (1 - self.level):g}%", 5),
                ("ci_high", f"{50 * (1 + self.level):.10g}%", 5),
            ]:
                columns[title] = [number(value, digits, "") for value in table[key]]
        if (link := self.model.link.name) in _RATIOS:
            ratios = self._ratios(link)["estimate"].iloc[self._shown]
            columns[_RATIOS[link]] = [number(value, 5, "") for value in ratios]
        counts = self._level_rows.get
        if any(rows := [counts(name) for name in table.index.get_level_values("term")]):
            columns["rows"] = [number(count, undefined="") for count in rows]
        if any(table["flag"]):
            columns["flag"] = list(table["flag"])
        names = map(printable, _names_in(table.index))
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

    def _facts(self) -> list[list[str]]:
        model, fit, parameters = self.model, self.model.fit, self.model.parameters
        outcome = "converged" if fit.converged else "NOT CONVERGED"
        passes = f"{fit.n_passes} pass{'es' * (fit.n_passes != 1)}"
        facts: dict[str, object] = {
            "Rows": f"{fit.n_rows:,} used, {fit.n_dropped:,} dropped",
            "Filled values": _counts(fit.n_filled) or None,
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
            factors = parameters.get("penalty_factor")
            if isinstance(factors, dict) and factors:
                facts["Penalty factors"] = ", ".join(f"{k} ({x})" for k, x in factors.items())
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


def _names_in(index: pd.Index) -> list[str]:
    """A name for each row of a table of estimates: "term", or "class: term"."""
    return [key if isinstance(key, str) else f"{key[0]}: {key[1]}" for key in index]


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _json_rows(table: pd.DataFrame, names: Iterable[str]) -> dict[str, dict[str, Any]]:
    rows = zip(names, table.to_dict("records"), strict=True)
    return {name: {key: json_number(value) for key, value in row.items()} for name, row in rows}
