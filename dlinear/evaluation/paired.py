"""Measuring several models on the same rows, and the paired differences of their metrics.

The first pass gives each candidate's metrics and its distribution of scores. Those fix each row's
influence on the metrics, and the second pass sums the squares of the differences of that influence.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtr, stdtrit

from dlinear.errors import DataError, OptionError
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.clustered import ClusterInfluence, ClusterReader
from dlinear.evaluation.joint import JointScorer, JointTallier, JointTallies, Pairer
from dlinear.evaluation.measuring import Method, measuring_scorer, method_of
from dlinear.evaluation.metrics import INTERVAL_COLUMNS, bracketed, json_rows, printed_metrics
from dlinear.evaluation.tallies import HISTOGRAM_BINS, Tallies
from dlinear.evaluation.weights import weighting_note
from dlinear.expressions.tree import Column, Expression
from dlinear.model.model import Model
from dlinear.model.rendering import Table, number, printable, rounded
from dlinear.model.scoring.scorer import Scorer
from dlinear.passes.passes import Passes
from dlinear.sources.inputs import Inputs
from dlinear.sources.schema import listing
from dlinear.stats.summaries.merging import merged
from dlinear.terms.encoding import Encoding, check_columns

# With more candidates, each interval is printed below its estimate, to keep the table narrow.
_MOST_ON_ONE_LINE = 2
# The least and the greatest value of each metric that is not a share.
_RANGES = {
    "gini": (-1, 1),
    "r2": (-np.inf, 1),
    **dict.fromkeys(["log_loss", "brier", "rmse", "mae", "mean_deviance"], (0, np.inf)),
}


@dataclass(frozen=True)
class Measured:
    """How some candidates do on the rows that all of them can score.

    evaluations: by name, of all the rows.
    by_fold: by name and by fold. A fold in which no row can be scored is left out.
    variances: by name and metric, of each later candidate's difference from the first.
    n_passes: that measuring took.
    clusters: the sums of the influence values by cluster, if the errors are clustered.
    """

    evaluations: dict[str, Evaluation[Any]]
    by_fold: dict[str, dict[int, Evaluation[Any]]]
    variances: dict[str, dict[str, float]]
    n_passes: int
    clusters: ClusterInfluence | None = None

    @cached_property
    def metrics(self) -> pd.DataFrame:
        rows = [each.metrics for each in self.evaluations.values()]
        return pd.DataFrame(rows, pd.Index(self.evaluations, name="name"))

    @cached_property
    def folds(self) -> pd.DataFrame:
        rows = {(n, k): e.metrics for n, own in self.by_fold.items() for k, e in own.items()}
        index = pd.MultiIndex.from_tuples(rows, names=["name", "fold"])
        return pd.DataFrame(list(rows.values()), index)

    @cached_property
    def intervals(self) -> pd.DataFrame:
        return pd.concat(self._intervals, names=["name", "metric"])

    @cached_property
    def differences(self) -> pd.DataFrame:
        gaps, rows = self.metrics - self.metrics.iloc[0], {}
        freedom = self.clusters.freedom if self.clusters else np.inf
        for name, variances in self.variances.items():
            for metric in filter(variances.__contains__, self.metrics):
                gap = gaps[metric][name]
                std_error = np.nan if np.isnan(gap) else np.sqrt(variances[metric])
                margin = stdtrit(freedom, 0.975) * std_error
                p_value = _p_value(gap, std_error, freedom)
                rows[name, metric] = gap, std_error, gap - margin, gap + margin, p_value
        index = pd.MultiIndex.from_tuples(rows, names=["name", "metric"])
        return pd.DataFrame(list(rows.values()), index, [*INTERVAL_COLUMNS, "p_value"], float)

    @property
    def warnings(self) -> list[str]:
        every = self.evaluations.items()
        return [f"{printable(name)}: {text}" for name, each in every for text in each.warnings]

    @property
    def notes(self) -> list[str]:
        first = self._first
        notes = [weighting_note(first.model, first.weight)]
        if n_skipped := first.metrics["n_skipped"]:
            who = "some model" if self.variances else "the model"
            notes.append(
                f"Rows left out because {who} cannot score them, as for a missing value or a level "
                f"{first.model.unseen_cause}: {n_skipped:,}."
            )
        return list(filter(None, notes))

    def tables(self) -> list[Table]:
        """The metrics with their intervals, and then the differences of the chief ones."""
        every = self.evaluations.items()
        columns = [printed_metrics(each.metrics, self._intervals[name]) for name, each in every]
        rows = []
        for metric in self.metrics:
            cells = [own.get(metric, ("", "")) for own in columns]
            values, ends = zip(*cells, strict=True)
            if len(columns) > _MOST_ON_ONE_LINE and any(ends):
                rows += [[metric, *values], ["", *ends]]
            else:
                rows.append([metric, *(" ".join(cell).strip() for cell in cells)])
        tables = [Table(["metric [95% interval]", *map(printable, self.evaluations)], rows)]
        gaps = [
            [f"{printable(name)}: {metric}", rounded(gap), bracketed(low, high), number(p_value, 3)]
            for (name, metric), gap, _, low, high, p_value in self.differences.itertuples()
            if metric in self._first._headline
        ]
        corner = f"less {printable(self.metrics.index[0])}"
        header = [corner, "difference", "95% interval", "p-value"]
        return [*tables, Table(header, gaps)] if gaps else tables

    def to_dict(self) -> dict[str, Any]:
        """Plain values for JSON. Each table is by name, and then by metric."""
        intervals, differences = (
            {name: json_rows(own.droplevel(0)) for name, own in table.groupby("name", sort=False)}
            for table in (self.intervals, self.differences)
        )
        return {
            "metrics": json_rows(self.metrics),
            "intervals": intervals,
            "differences": differences,
            "weight": self._first.weight,
            "warnings": self.warnings,
            "notes": self.notes,
        }

    @cached_property
    def _intervals(self) -> dict[str, pd.DataFrame]:
        tables = {name: each.intervals for name, each in self.evaluations.items()}
        if (clusters := self.clusters) is None:
            return tables
        return {
            name: _rescaled(table, clusters.variances(k), clusters.freedom)
            for k, (name, table) in enumerate(tables.items())
        }

    @property
    def _first(self) -> Evaluation[Any]:
        return next(iter(self.evaluations.values()))


def measure_together(
    candidates: Mapping[str, Sequence[Model]],
    inputs: Inputs,
    fold: str | None = None,
    key: Sequence[str] = (),
) -> Measured:
    """Measure the candidates in one pass, and if there are several, pair them in a second.

    candidates: by name, a model for each fold; or just one, without `fold`.
    fold: the column of `inputs.source` that has the number of the model to score each row with.
    key: columns to cluster the errors on, for which even one candidate takes the second pass.
    """
    check_comparable({name: models[0] for name, models in candidates.items()})
    for name, models in candidates.items():
        _check_same({f"{name}, fold {k}": _predicted(model) for k, model in enumerate(models)})
    by_fold = list(zip(*candidates.values(), strict=True))
    scorers = [[measuring_scorer(model, inputs) for model in own] for own in by_fold]
    reading = _reading([scorer for own in scorers for scorer in own], inputs, fold)
    passes = Passes(inputs.source, replace(reading, categorical=(*reading.categorical, *key)))
    scorer = JointScorer(scorers, fold, reading.batch_rows)
    methods = [list(map(method_of, *own, by_fold[0])) for own in zip(by_fold, scorers, strict=True)]
    measures = [[method.measure for method in own] for own in methods]
    tallies = passes.run("evaluating", JointTallier(scorer, measures))
    pooled, folds = _evaluations(candidates, methods[0], tallies, inputs)
    if len(candidates) == 1 and not key:
        return Measured(pooled, folds, {}, n_passes=1)

    influences = [
        [partial(m.influences, e._influence) for m, e in zip(own, pooled.values(), strict=True)]
        for own in methods
    ]
    first, *others = by_fold[0]
    clusters = None
    if key:
        reader = ClusterReader(replace(scorer, key=tuple(key)), influences)
        clusters = passes.run("clustering the errors", reader)
        n_rows = int(clusters.rows.sum())
        gaps = [clusters.variances(k, less=0) for k in range(1, len(candidates))]
    else:
        pairer = Pairer(scorer, influences, are_counts=first.classes is not None)
        paired = passes.run("pairing the models", pairer)
        n_rows, gaps = paired.n_rows, list(paired.each)
    passes.check_rows(next(iter(pooled.values()))._tallies.whole.n_rows, n_rows)
    for model, variances in zip(others, gaps, strict=True):
        if _deviance_of(model) != _deviance_of(first):
            variances.pop("mean_deviance", None)
    by_name = dict(zip(list(candidates)[1:], gaps, strict=True))
    return Measured(pooled, folds, by_name, n_passes=2, clusters=clusters)


def _evaluations(
    candidates: Mapping[str, Sequence[Model]],
    methods: Sequence[Method],
    tallies: JointTallies,
    inputs: Inputs,
) -> tuple[dict[str, Evaluation[Any]], dict[str, dict[int, Evaluation[Any]]]]:
    """By name, the evaluation of all the rows, and those of the folds that have rows."""
    whole = merged(tally for (_, k), tally in tallies.each.items() if k == 0)
    if whole is None or not whole.n_rows:
        raise DataError(
            f"No row of {inputs.source.name} can be scored by every model: each has a missing "
            "value, a level not met in training, or a weight of zero. Check that it is the right "
            "data."
        )
    no_histograms = np.zeros((0, HISTOGRAM_BINS), np.int64)
    pooled, folds = {}, {}
    for k, (name, models) in enumerate(candidates.items()):
        kind = methods[k].evaluation
        folds[name] = {
            fold: kind(model, Tallies(tally, (), {}, (), no_histograms, inputs.weight))
            for fold, model in enumerate(models)
            if (tally := tallies.each.get((fold, k))) and tally.n_rows
        }
        pooled[name] = kind._pooled(list(folds[name].values()), whole.n_skipped)
    return pooled, folds


def _rescaled(
    intervals: pd.DataFrame, variances: Mapping[str, float], freedom: float
) -> pd.DataFrame:
    """The intervals of these metrics, each stretched about its estimate to suit its variance."""
    table = intervals[intervals.index.isin(variances)]
    estimate, std_error = table["estimate"], np.sqrt(pd.Series(variances))[table.index]
    # Where no row has any influence, as at a recall of 0, Wilson's interval is all there is.
    factor = (std_error / table["std_error"]).where(table["std_error"] > 0, 1.0)
    factor *= stdtrit(freedom, 0.975) / ndtri(0.975)
    least, most = zip(*(_RANGES.get(name, (0, 1)) for name in table.index), strict=True)
    ends = {
        end: (estimate + (table[end] - estimate) * factor).clip(least, most)
        for end in ("ci_low", "ci_high")
    }
    return table.assign(std_error=std_error.where(estimate.notna()), **ends)


def check_comparable(models: Mapping[str, Model]) -> None:
    """Refuse models whose metrics do not measure the same thing."""
    _check_same({name: _predicted(model) for name, model in models.items()})
    first, *others = models.values()
    if any(_target_of(model) != _target_of(first) for model in others):
        raise OptionError(
            f"Each model has its own way to compute the target {first.target!r}, as when that "
            "learns from the training rows. Make the target a column, and fit them on that."
        )


def _target_of(model: Model) -> Expression:
    """A left side that is a plain column is the same as that column given as `y`."""
    return model.terms.response.expression if model.terms.response else Column(model.target)


def _check_same(predicted: Mapping[str, str]) -> None:
    (first, wanted), *others = predicted.items()
    for name, own in others:
        if own != wanted:
            raise OptionError(
                f"{first!r} predicts {wanted}, but {name!r} predicts {own}. Models can be measured "
                "together only if they have the same target and classes."
            )


def _predicted(model: Model) -> str:
    if (classes := model.classes) is None:
        return f"the number {model.target!r}"
    text = f"the classes {listing(classes.labels, len(classes.labels))} of {model.target!r}"
    if classes.positive is None:
        return text
    return f"{text}, with {classes.labels[classes.positive]!r} as positive"


def _deviance_of(model: Model) -> object:
    """What a model's deviance depends on. Deviances of different families have other units."""
    own = model.distribution
    return own and (own.family, own.power, own.theta)


def _reading(scorers: Sequence[Scorer], inputs: Inputs, fold: str | None) -> Encoding:
    """The raw columns of all the scorers. Refuses whatever their types show to be wrong."""
    columns, coded = [], [fold] if fold else []
    for scorer in scorers:
        derivation, encoding = scorer.derivation, scorer.encoding
        check_columns(derivation.of(inputs.source).schema, encoding)
        target = [] if derivation.terms.response else [inputs.target]
        columns += [*derivation.terms.all_columns, *target]
        coded += [*derivation.coded_columns, *(target if encoding.classify else [])]
    numeric, categorical = tuple(dict.fromkeys(columns)), tuple(dict.fromkeys(coded))
    return Encoding(numeric, categorical, None, inputs.weight, classify=False, missing="drop")


def _p_value(gap: float, std_error: float, freedom: float) -> float:
    if std_error == 0:
        return float(gap == 0)
    return float(2 * stdtr(freedom, -abs(gap) / std_error))
