"""A scorecard in SQL. It is all in integers, so it agrees exactly with `Points`."""

from collections.abc import Sequence

from sqlglot import exp

from dlinear.model.scoring.points import FeaturePoints, Points
from dlinear.model.scoring.scorer import Scorer
from dlinear.model.sql.building import Builder, Sql, call, case, cast, integer, is_null
from dlinear.model.sql.columns import LinearPredictor
from dlinear.model.sql.expressions import Translator


def point_columns(
    card: Points, scorer: Scorer, sql: Builder, translator: Translator
) -> dict[str, Sql]:
    terms, predictor = scorer.derivation.terms, LinearPredictor(scorer, sql, translator)

    def looked_up(each: FeaturePoints) -> Sql:
        if terms.categories(each.feature):
            return predictor.effect(each.feature, each.by_code)
        (test,) = terms.numbers(each.feature)
        if_false, if_true, *if_missing = map(integer, each.by_code)
        branches = [(integer(0), if_false), (integer(1), if_true)]
        return case(branches, next(iter(if_missing), None), translator.comparable(test.expression))

    points = [sql.computed_once(cast(looked_up(each), "BIGINT")) for each in card.features]
    total = sql.named(sql.total(points))
    reasons = _reasons(sql, card, points, total)
    return {"points": total, **dict(zip(card.reason_names, reasons, strict=True))}


def _reasons(sql: Builder, card: Points, points: Sequence[Sql], total: Sql) -> list[Sql]:
    """Of n features, the j-th from 1 has the key n cost - j. The keys are distinct, in the order
    of the reasons, and below zero just where there is no cost. So each reason has the greatest key
    below that of the last, and the query grows as features times reasons."""
    n, none = len(points), integer(-len(points) - 1)
    reasons = [cast(exp.Null(), "TEXT")] * card.n_reasons
    if not reasons:
        return reasons
    keys = [
        sql.named(sql.apply("-", integer(n * each.best - j), sql.apply("*", integer(n), own)))
        for j, (each, own) in enumerate(zip(card.features, points, strict=True), 1)
    ]
    names = [sql.dialect.text(each.name) for each in card.features]
    # Engines disagree on what GREATEST makes of a null, and Spark's needs two arguments.
    greatest = case([(is_null(total), none)], call("GREATEST", none, *keys))
    for k in range(min(card.n_reasons, n)):
        key = sql.computed_once(greatest)
        name = case(zip(keys, names, strict=True), of=key)
        reasons[k] = sql.only_if(sql.apply(">=", key, integer(0)), name)
        rest = (case([(sql.apply("<", each, key), each)], none) for each in keys)
        greatest = call("GREATEST", none, *rest)
    return reasons
