"""From a model to one SELECT with the columns of `predict_frame`."""

from collections.abc import Callable, Sequence

import numpy as np
from sqlglot import ErrorLevel, exp

from dlinear.errors import DataError, OptionError
from dlinear.expressions.tree import Column
from dlinear.model.model import Model
from dlinear.model.scoring.scorer import Scorer, check_kept
from dlinear.model.sql import functions
from dlinear.model.sql.building import Builder, Sql, call, case, integer, too_large
from dlinear.model.sql.columns import LinearPredictor
from dlinear.model.sql.dialects import DIALECTS
from dlinear.model.sql.expressions import Translator
from dlinear.terms.limits import MANY_CLASSES

MAX_COEFFICIENTS = 10_000
MAX_BYTES = 1_000_000  # BigQuery's and Snowflake's limit


def to_sql(
    model: Model,
    table: str | Sequence[str],
    dialect: str,
    keep: Sequence[str],
    columns: Callable[[Scorer, Builder, Translator], dict[str, Sql]] | None = None,
) -> str:
    """columns: makes the output columns, if they are not the predictions."""
    if dialect not in DIALECTS:
        raise OptionError(f"The SQL dialect {dialect!r} is not one of {', '.join(DIALECTS)}.")
    scorer, parts = model.scorer(), table.split(".") if isinstance(table, str) else table
    sql = Builder(DIALECTS[dialect], list(dict.fromkeys([*keep, *model.terms.columns])))
    if not 1 <= len(parts) <= 3:
        raise OptionError(f"table={table!r} is not a name such as 'trips' or 'sales.trips'.")
    for name in model.terms.shapes:
        if name in model.terms.sparse or model.column_types[name].startswith("struct"):
            raise DataError(
                f"SQL has no sparse matrices or Spark vectors, so {name!r} cannot be written in "
                "it. Score the model with dlinear."
            )
    if (size := scorer.coefficients.size) > MAX_COEFFICIENTS:
        raise too_large(f"it has {size:,} coefficients, and the limit is {MAX_COEFFICIENTS:,}")
    if scorer.top:
        raise too_large(f"it has over {MANY_CLASSES} classes")
    outputs = (columns or _outputs)(scorer, sql, Translator(sql, model.column_types))
    check_kept(keep, outputs)
    query = sql.select({name: sql.column(name) for name in keep} | outputs, parts)
    text = query.sql(dialect, pretty=True, unsupported_level=ErrorLevel.RAISE)
    if (size := len(text.encode())) > MAX_BYTES:
        raise too_large(f"it takes {size:,} bytes, and the limit is {MAX_BYTES:,}")
    return text


def _outputs(scorer: Scorer, sql: Builder, translator: Translator) -> dict[str, Sql]:
    terms, predictor = scorer.derivation.terms, LinearPredictor(scorer, sql, translator)
    offsets = [translator.number(terms.offset.expression)] if terms.offset else []
    predictors = [
        sql.named(sql.finite(sql.apply("+", predictor.at(b), *offsets)))
        for b in scorer.coefficients.T
    ]
    if scorer.classes is None:
        return {"prediction": _mean(scorer, sql, translator, predictors[0])}
    labels = [_label(sql, label) for label in scorer.classes.tolist()]
    if not scorer.is_binary:
        class_offset = np.broadcast_to(scorer.class_offset, len(predictors))
        addends = zip(predictors, class_offset, strict=True)
        scores = [sql.named(sql.apply("+", *each)) for each in addends]
        label = case(zip(scores, labels, strict=True), of=call("GREATEST", *scores))
        names = list(map(sql.dialect.made_name, scorer.probability_names))
        sql.dialect.check_distinct(names)
        shares = zip(names, functions.softmax(sql, predictors), strict=True)
        return {"prediction": label, **dict(shares)}
    probability = sql.named(functions.MEANS["logit"](sql, predictors[0]))
    sides = {">": labels[scorer.positive], "<=": labels[1 - scorer.positive]}
    label = case((sql.apply(side, probability, scorer.threshold), x) for side, x in sides.items())
    return {"prediction": label, "probability": probability}


def _mean(scorer: Scorer, sql: Builder, translator: Translator, predictor: Sql) -> Sql:
    mean = functions.MEANS[scorer.link.name]
    if (name := scorer.derivation.terms.exposure) is None:
        return mean(sql, predictor)
    exposure = sql.named(sql.finite(translator.number(Column(name))))
    is_zero = sql.apply("and", sql.apply("==", exposure, 0), sql.apply("==", predictor, predictor))
    exposed = sql.named(sql.apply("+", predictor, functions.log(sql, exposure)))
    return case([(is_zero, sql.double(0))], mean(sql, exposed))


def _label(sql: Builder, label: bool | int | float | str) -> Sql:
    if isinstance(label, str):
        return sql.dialect.text(label)
    if isinstance(label, bool):
        return exp.Boolean(this=label)
    return integer(label) if isinstance(label, int) else sql.double(label)
