"""Syntax of R, fixest, patsy and SQL that dlinear lacks: its name, and what to write instead."""

# By the rule of the grammar.
RULES = {
    "instruments": (
        "Instrumental variables, as in | educ ~ nearc4, are not supported. A formula has one ~."
    ),
    "varying_slopes": (
        "Varying slopes, as in | firm[x], are not supported. For a slope in each level, write "
        "x:C(firm) before the | and firm after it."
    ),
}
FURTHER_PARTS = (
    "A second |, as for lfe's instruments and clusters, is not supported. Join effects with +, and "
    "name clusters in `cluster`."
)
RANGE = "Ranges such as 1:3 are not supported. Write a list as [1, 2, 3]."
CONTRASTS = 'Only treatment contrasts are supported. Choose a reference with C(g, ref="b").'
LEVELS = (
    "factor()'s levels, labels and ordered are not supported. Choose a reference with "
    'C(g, ref="b").'
)
_MACROS = "fixest's macros, .[x] and ..x, are not supported. Write the columns out."


def _each(names: str, message: str) -> dict[str, str]:
    return {name: message.format(f"{name}()") for name in names.split()}


# By the name of the function.
FUNCTIONS = {
    "i": (
        "fixest's i() is not supported. For i(t, ref=2) write C(t, ref=2), and for "
        "i(t, x, ref=2) write x:C(t, ref=2)."
    ),
    "sunab": "fixest's sunab(), for Sun and Abraham's estimator, is not supported.",
    **_each(
        "sw sw0 csw csw0 mvsw",
        "fixest's stepwise {} is not supported. Fit each formula on its own.",
    ),
    **_each(
        "l f d lag lead diff",
        "Lags, leads and differences, as by {}, are not supported, since a term sees only its own "
        "row. Add the column to the data.",
    ),
    **_each(
        "te ti t2 lo pspline",
        "There is no {}. For a penalised spline of one number, write s(x).",
    ),
    **_each("Surv strata", "Survival models, with {}, are not supported."),
    "Error": "aov's Error() strata are not supported.",
    "c": (
        "R's c() is not supported here. Write a list as [1, 2], and for several targets fit a "
        "model to each."
    ),
    "cbind": (
        "R's cbind() is not supported. Make the proportion the target, with the number of trials "
        "as its weight."
    ),
    "interaction": "R's interaction() is not supported. Write C(a):C(b), or a:b after a |.",
    "Q": "patsy's Q() is not supported. Put the name in backticks.",
    **_each("ordered Treatment Sum Helmert Poly Diff", "There is no {}. " + CONTRASTS),
    **_each(
        "as.numeric as.integer",
        "R's {} is not supported. A number needs no conversion, and I(x > 0) is 0 or 1.",
    ),
    "log2": "There is no log2(). Divide by the base's logarithm: I(log(x) / log(2)).",
    **_each("ceil ceiling", "There is no {}. Write I(-floor(-x))."),
    "round": "There is no round(). Write floor(x + 0.5), which rounds a half up.",
}

# By the word or sign that the parser did not expect, in lower case.
SIGNS = {
    "%in%": "R's %in% is not supported in an expression. For x %in% c(1, 2), write x in [1, 2].",
    "%": "The operators %, %% and %*% are not supported.",
    "$": "R's data$x is not supported. Write the column's name alone.",
    "#": "Stata's # and ## are not supported. Write a:b and a * b.",
    "@": "pandas's @variable is not supported. Write its value.",
    ".": _MACROS,
    "[": f"Indexing is not supported. {_MACROS}",
    "is": "SQL's IS NULL is not supported. Write isnull(x), or not isnull(x).",
    "between": "SQL's BETWEEN is not supported. Write 1 <= x <= 5.",
    "like": "SQL's LIKE is not supported. List the values, as in g in ['a', 'b'].",
    **dict.fromkeys(
        ["and", "or", "not", "in"], "Write it in lower case, and in a formula inside I(...)."
    ),
    "=": "Compare with ==.",
    "&": "Write 'and'.",
    "|": "Write 'or'.",
    "!": "Write 'not', or !=.",
    "(": "Put a list in [square brackets], and an operator between two values.",
    **dict.fromkeys("<>", "In a formula, put a comparison inside I(...)."),
    **dict.fromkeys("'\"`", "Close the quotation, and put a column's name in backticks."),
}
