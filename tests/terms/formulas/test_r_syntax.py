"""R's and fixest's formulas give their model, or a message that names what is lacking."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import dlinear as dl
from dlinear.errors import OptionError
from dlinear.expressions.parsing import parse_expression
from tests.tables import estimates, mixed

DATA = mixed(300).assign(
    h=lambda frame: np.where(frame.w > 1, "u", "v"),
    flag=lambda frame: frame.label == 1,
    gaps=lambda frame: frame.a.mask(frame.index % 3 == 0),
)


def fitted(right):
    return dl.LinearRegression(formula=f"y ~ {right}").fit(DATA)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "patsy"),
    [
        ("g/c", "g + g:c"),
        ("g/c - 1", "0 + g + g:c"),
        ("g/h", "g + g:h"),
        ("g/h/c", "g + g:h + g:h:c"),
        ("g/(b + c)", "g + g:b + g:c"),
        ("(g + h)/c", "g + h + g:h:c"),
        ("h * flag/c", "h * flag + h:flag:c"),
        ("flag/c", "flag + flag:c"),
        ("factor(kind)/c", "C(kind) + C(kind):c"),
        ("c %in% g", "c:g"),
        ("g + (b + c) %in% g", "g + b:g + c:g"),
        ("c %in% (g + h)", "c:g:h"),
        ("b * c %in% g", "b + c:g + b:c:g"),
        ("as.factor(kind) + is.na(gaps)", "C(kind) + gaps.isna()"),
        ("relevel(g, 'r')", "C(g, Treatment('r'))"),
        ('relevel(factor(kind), ref = "2")', "C(kind, Treatment(2))"),
        ("h * poly(c, 2, raw = TRUE)", "h * (c + I(c**2))"),
        ("poly(c, 3, raw=T)", "c + I(c**2) + I(c**3)"),
        ("splines::bs(c, knots = c(-3.5, -2.5))", "bs(c, knots=[-3.5, -2.5])"),
        ("c | 0", "c"),
    ],
)
def test_a_formula_has_the_coefficients_of_its_expansion(right, patsy):
    model, expected = fitted(right), smf.ols(f"y ~ {patsy}", DATA).fit()
    assert_allclose(model.predict(DATA), expected.fittedvalues)
    assert_allclose(np.sort(model.summary().table.estimate), np.sort(expected.params))


@pytest.mark.parametrize("effects", ["g^h + kind", "factor(g):h + C(kind)", "kind + h^g^h"])
def test_fixest_combines_effects_with_a_caret(effects):
    expected = smf.ols("y ~ c + g:h + C(kind)", DATA).fit()
    model = fitted(f"c | {effects}")
    assert estimates(model)[1] == pytest.approx(expected.params["c"])
    assert model.summary().table.std_error["c"] == pytest.approx(expected.bse["c"])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a | educ ~ nearc4", "Instrumental variables"),
        ("y ~ a | g | educ + exper ~ nearc4 + age", "Instrumental variables"),
        ("y ~ a | g | (educ ~ nearc4) | g", "Instrumental variables"),
        ("y ~ 1 + a + [educ ~ nearc4]", "Instrumental variables"),
        ("y ~ a | g | 0 | h", r"second \|"),
        ("y ~ a | firm[x]", "Varying slopes"),
        ("y ~ a | g + state^firm[[x, z]]", "Varying slopes"),
        ("y ~ i(t, treated, ref = -1) | g", r"fixest's i\(\).*x:C\(t, ref=2\)"),
        ("y ~ sw(a, b + c)", r"stepwise sw\(\)"),
        ("y ~ a | csw0(g, h)", r"stepwise csw0\(\)"),
        ("y ~ l(a, -1:2)", r"Lags.* l\(\)"),
        ("d(y) ~ a", r"differences, as by d\(\)"),
        ("y ~ sunab(g, t)", "Sun and Abraham"),
        ("y ~ s(a, bs='cr')", r"s\(\) has no parameter 'bs'. There are x, k"),
        ("y ~ te(a, b)", r"te\(\)"),
        ("c(y, a) ~ b", "several targets"),
        ("cbind(y, w - y) ~ a", "number of trials"),
        ("y ~ .[controls]", "macros"),
        ("y ~ a + ..controls", "macros"),
        ("y ~ data$a", r"data\$x"),
        ("y ~ g##h", "Stata"),
        ("y ~ g^h", "write a:b"),
        ("y ~ C(g, Sum)", "Only treatment contrasts"),
        ("y ~ factor(g, levels=c('q', 'p'))", r"factor\(\)'s levels"),
        ("y ~ relevel(g, ref=2)", "a number is a position"),
        ("y ~ cut(a, 1:3)", "Ranges such as"),
        ("y ~ I(g %in% c('p', 'q'))", r"R's %in%.*x in \[1, 2\]"),
    ],
)
def test_syntax_that_a_formula_lacks_is_named(formula, message):
    with pytest.raises(OptionError, match=message):
        dl.LinearRegression(formula=formula).fit(DATA)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x %in% c(1, 2)", r"R's %in%.*x in \[1, 2\]"),
        ("x not in c(1, 2)", r"R's c\(\)"),
        ("x %% 2 == 0", "%%"),
        ("x IS NOT NULL", r"isnull\(x\)"),
        ("x BETWEEN 1 AND 2", "SQL's BETWEEN"),
        ("g LIKE 'a%'", "SQL's LIKE"),
        ("x > 1 AND x < 2", "lower case"),
    ],
)
def test_syntax_that_an_expression_lacks_is_named(text, message):
    with pytest.raises(OptionError, match=message):
        parse_expression(text, "where")
