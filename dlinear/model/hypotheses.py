"""Wald tests of linear hypotheses, such as "a = b, c = 0", and of whole features."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np
import pandas as pd
from scipy.linalg import cho_solve, lapack, solve_triangular
from scipy.sparse import csr_array
from scipy.special import chdtrc, fdtrc

from dlinear.errors import OptionError
from dlinear.expressions.parsing import parse_expression
from dlinear.expressions.syntax import suggestion
from dlinear.expressions.tree import Call, Column, Constant, Expression, columns_of
from dlinear.model.combinations import centred_rows, lacks_error, stored_covariance
from dlinear.model.model import Model
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.quadratic import MOST_ROUNDING, rounding_in_forms

# A restriction is redundant if the others explain all but this share of its variance.
_REDUNDANT = 1e-11
_QUOTED = "`(?:[^`]|``)*`"
_EXAMPLE = "Write a feature's name, or equations in the terms, such as 'a = b, 2 * c = 1'."
_NOT_LINEAR = f"The hypothesis is not linear in the terms. {_EXAMPLE}"


@dataclass(frozen=True)
class WaldTest:
    """The result of an estimator's `wald_test`.

    Attributes
    ----------
    statistic : float
        An F statistic if the model's tests are t tests, and otherwise a chi-squared one.
    p_value : float
        The probability of a statistic at least this large, if the hypothesis holds.
    df : int
        The number of independent restrictions.
    df_resid : float or None
        The denominator's degrees of freedom of an F test. None for a chi-squared test.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
    >>> test = dl.LinearRegression().fit(rows, "y").wald_test("x = 1")
    >>> print(test)
    F(1, 2) = 8, p-value 0.106
    >>> test.df
    1
    """

    statistic: float
    p_value: float
    df: int
    df_resid: float | None

    def __str__(self) -> str:
        name = f"F({self.df}, {self.df_resid:.0f})" if self.df_resid else f"chi2({self.df})"
        return f"{name} = {self.statistic:.6g}, p-value {self.p_value:.3g}"


class Hypotheses:
    """Wald tests on one model. A *place* is the position of an estimate in its covariance."""

    def __init__(self, model: Model) -> None:
        self._whole = model
        self._model = model = model.covered()
        self._covariance = stored_covariance(model).centred()
        values = model.coefficients.T
        self._n_terms = values.shape[1]
        self._estimates = (values[1:] - values[0] if len(values) > 1 else values).ravel()
        self._lacks_error = lacks_error(model)
        self._is_penalised = np.resize(model.is_penalised, len(self._estimates))

    def test(self, hypothesis: str) -> WaldTest:
        restrictions = self._restrictions(hypothesis)
        rows, constants = restrictions[:, :-1], restrictions[:, -1]
        for place in np.flatnonzero(rows.any(axis=0) & self._lacks_error):
            raise OptionError(
                f"{self._names[place]!r} has no standard error, so it cannot be tested. The "
                "summary says why."
            )
        for place in np.flatnonzero(rows.any(axis=0) & self._is_penalised):
            raise OptionError(
                f"{self._names[place]!r} is shrunk by a penalty that the same data chose, so it "
                "has no valid Wald test. `curve` gives the effect's interval."
            )
        # Scale by the standard errors, so that the rank does not depend on the columns' units.
        scaled = csr_array(rows * np.sqrt(np.abs(self._covariance.diagonal())))
        products = (scaled @ scaled.T).toarray()
        independent, root = _factorised(products)
        if not len(independent) or not np.allclose(
            products[:, independent] @ cho_solve((root, True), constants[independent]),
            constants,
            atol=1e-9 * np.abs(constants).max(),
        ):
            raise OptionError(f"The hypothesis {hypothesis!r:.200} is empty or contradicts itself.")
        rows, constants = rows[independent], constants[independent]
        centred = centred_rows(self._model, rows)
        sparse = csr_array(centred)
        covariance = sparse @ (sparse @ self._covariance).T
        rounding = rounding_in_forms(centred, self._covariance)
        if (rounding > MOST_ROUNDING * covariance.diagonal()).any():
            raise OptionError(
                "The variance of this hypothesis is lost to rounding, because its terms are nearly "
                "dependent. Fit again with the combination as a term of its own."
            )
        found = self._wald(rows @ self._estimates + constants, covariance)
        if np.isnan(found.statistic):
            raise OptionError(
                f"These {found.df:,} restrictions cannot be tested together: their covariance is "
                "singular, as when the terms are nearly dependent, or there are no more clusters "
                "than restrictions. Test fewer."
            )
        return found

    def by_feature(self) -> pd.DataFrame:
        """For each feature, the test that all its terms are zero; NaN if it cannot be tested."""
        terms, n_classes = self._whole.terms, len(self._estimates) // self._n_terms
        runs = zip(terms.features, terms.placement().features, strict=True)
        tests = {f.name: (np.nan, np.nan, n_classes * (run.stop - run.start)) for f, run in runs}
        for name, places in self._features.items():
            if not (self._lacks_error | self._is_penalised)[places].any():
                covariance = self._covariance[np.ix_(places, places)]
                found = self._wald(self._estimates[places], covariance)
                tests[name] = found.statistic, found.p_value, found.df
        table = pd.DataFrame.from_dict(tests, "index", columns=["statistic", "p_value", "df"])
        return table.rename_axis("feature")

    def _wald(self, gaps: Floats, covariance: Floats) -> WaldTest:
        """The test of d' V^-1 d, where d holds the gaps between the restrictions' two sides."""
        df, df_resid = len(gaps), self._model.fit.df_tests
        order, root = _factorised(covariance)
        if len(order) < df or not df:
            return WaldTest(np.nan, np.nan, df, df_resid)
        square = float(np.square(solve_triangular(root, gaps[order], lower=True)).sum())
        if df_resid is None:
            return WaldTest(square, float(chdtrc(df, square)), df, None)
        return WaldTest(square / df, float(fdtrc(df, df_resid, square / df)), df, df_resid)

    @cached_property
    def _names(self) -> list[str]:
        names, classes = self._model.terms.names(), self._model.classes
        if classes and len(classes.labels) > 2:
            return [f"{label}: {name}" for label in classes.labels[1:] for name in names]
        return names

    def _in_every_class(self, terms: slice) -> Ints:
        return np.arange(len(self._estimates)).reshape(-1, self._n_terms)[:, terms].ravel()

    @cached_property
    def _features(self) -> dict[str, Ints]:
        terms = self._model.terms
        runs = zip(terms.features, terms.placement().features, strict=True)
        return {feature.name: self._in_every_class(run) for feature, run in runs}

    @cached_property
    def _places(self) -> dict[str, Ints]:
        """The estimates that each name stands for."""
        terms = self._model.terms
        # A column may stand for the one feature that is made of it alone, as g does for C(g).
        made_of = defaultdict(list)
        for name, variable in terms.named.items():
            if name in self._features and len(used := columns_of([variable.expression])) == 1:
                made_of[used[0]].append(self._features[name])
        places = {column: each[0] for column, each in made_of.items() if len(each) == 1}
        first = 0 if self._model.fit_intercept else 1
        for term, name in enumerate(terms.names()[first:], first):
            places[name] = self._in_every_class(slice(term, term + 1))
        for place, name in enumerate(self._names):
            if place % self._n_terms >= first:
                places[name] = np.array([place])
        return places | self._features

    def _restrictions(self, hypothesis: str) -> Floats:
        """Rows [R, c], for R b + c = 0."""
        rows: list[Floats] = []
        for clause in _split(self._with_names_quoted(hypothesis), ","):
            first, *others = (self._parsed(side) for side in _split(clause, "==?"))
            if isinstance(first, Column) and others in ([], [Constant(0)]):
                rows += map(self._unit, self._look_up(first.column))
            else:
                rows += [self._linear(first) - self._linear(x) for x in others or [Constant(0)]]
        return np.array(rows).reshape(-1, len(self._estimates) + 1)

    def _with_names_quoted(self, text: str) -> str:
        """Put terms' names in backticks, since they hold brackets, commas and operators.

        Where several names match, the longest is taken.
        """
        present = sorted((name for name in self._places if name in text), key=len, reverse=True)
        names = "|".join(re.escape(name) for name in present if name) or "(?!)"
        pattern = rf"{_QUOTED}|(?<![\w.])(?P<name>{names})(?![\w.\[])|(?P<unknown>[\w.]+\[.*?\])"

        def quoted(match: re.Match[str]) -> str:
            name = match["name"] or match["unknown"]
            return f"`{name.replace('`', '``')}`" if name else match[0]

        return re.sub(pattern, quoted, text)

    @staticmethod
    def _parsed(side: str) -> Expression:
        if not side.strip():
            raise OptionError(f"The hypothesis has an empty part. {_EXAMPLE}")
        return parse_expression(side, "hypothesis")

    def _look_up(self, name: str) -> Ints:
        if name not in self._places:
            if name in self._references():
                raise OptionError(
                    f"{name!r} is a reference level, which has no term. Write 0 in its place."
                )
            near = suggestion(name, self._places)
            advice = near if near.endswith("?") else f"There are {listing(self._features)}."
            raise OptionError(f"The model has no term or feature {name!r}. {advice}")
        return self._places[name]

    def _references(self) -> Iterator[str]:
        terms = self._model.terms
        for feature in (each for each in terms.features if not terms.numbers(each)):
            yield from map(terms.cell_names(feature).__getitem__, feature.references)

    def _unit(self, place: int) -> Floats:
        return np.eye(1, len(self._estimates) + 1, place)[0]

    def _linear(self, expression: Expression) -> Floats:
        """The expression's coefficient on each estimate, followed by its constant."""
        match expression:
            case Column(name):
                if len(places := self._look_up(name)) != 1:
                    names = listing(self._names[place] for place in places)
                    raise OptionError(f"{name!r} has the terms {names}. In an equation, name one.")
                return self._unit(places[0])
            case Constant(int() | float() as value):
                return value * self._unit(len(self._estimates))
            case Call("+" | "-" | "*" | "/" as operator, arguments):
                return reduce(partial(_applied, operator), list(map(self._linear, arguments)))
        raise OptionError(_NOT_LINEAR)


def _applied(operator: str, left: Floats, right: Floats) -> Floats:
    """Arithmetic on two linear forms, each of which ends in its constant."""
    if operator in "+-":
        return left + right if operator == "+" else left - right
    if operator == "*" and not left[:-1].any():
        return left[-1] * right
    if right[:-1].any() or (operator == "/" and not right[-1]):
        raise OptionError(_NOT_LINEAR)
    return left * right[-1] if operator == "*" else left / right[-1]


def _split(text: str, separator: str) -> list[str]:
    """Split at each match of `separator` that is outside backticks."""
    marks = [each for each in re.finditer(f"{_QUOTED}|({separator})", text) if each[1]]
    starts, ends = [0, *(m.end() for m in marks)], [*(m.start() for m in marks), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _factorised(matrix: Floats) -> tuple[Ints, Floats]:
    """A largest set of independent rows of a semidefinite matrix, and their Cholesky factor."""
    if not (matrix.diagonal() > 0).any():
        return np.empty(0, int), np.empty((0, 0))
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
    root, pivots, rank, _ = lapack.dpstrf(matrix / np.outer(scale, scale), _REDUNDANT, lower=True)
    order = pivots[:rank] - 1
    return order, np.tril(root[:rank, :rank]) * scale[order, None]
