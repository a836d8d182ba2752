"""Every summary of some parts, once merged, is the summary of the whole."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_array

import dlinear as dl
from dlinear.evaluation.clustered import ClusterReader
from dlinear.evaluation.drift.counting import Limit, ReferenceReader
from dlinear.evaluation.joint import JointScorer, JointTallier, Pairer
from dlinear.evaluation.measuring import measuring_scorer
from dlinear.evaluation.tallies import Tallier, linear_influences, residuals
from dlinear.expressions.kinds import Kind
from dlinear.expressions.tree import Column
from dlinear.fitting.learning import Learner
from dlinear.model.scoring.margins import MarginReader
from dlinear.passes.by_fold.assignment import count_keys
from dlinear.passes.by_group.loads import Loader
from dlinear.passes.by_group.reader import GroupReader, GroupRequest
from dlinear.passes.revisits import BlockReader
from dlinear.passes.survey import Vocabulary
from dlinear.passes.surveyor import Surveyor
from dlinear.profiling.reading import ProfileReader, Subject
from dlinear.runtime.pieces import Batch
from dlinear.runtime.subtrees import Subtrees
from dlinear.sources.aligned import _differences
from dlinear.sources.groups import read_slices
from dlinear.sources.inputs import Inputs, open_source
from dlinear.sources.spellings import Spelling
from dlinear.stats.blocks.sparse import SparseColumns
from dlinear.stats.effects.clusters import ClusterScores, Nesting, Scores
from dlinear.stats.effects.effect_sums import EffectSums
from dlinear.stats.effects.within import WorkingSums
from dlinear.stats.families import Bernoulli, Multinomial
from dlinear.stats.families.distributions import Gamma, Poisson
from dlinear.stats.summaries.class_curvature import ClassCurvature, ClassDerivatives
from dlinear.stats.summaries.columns import Addends, Extent, TargetSpread, ValueBins
from dlinear.stats.summaries.derivatives import Derivatives
from dlinear.stats.summaries.distribution import Moments, Quantiles
from dlinear.stats.summaries.folds import (
    FoldGrams,
    FoldParts,
    FoldRequest,
    Folds,
    FoldSums,
)
from dlinear.stats.summaries.gram import Gram, SlopeMoments, SparseMoments, with_target
from dlinear.stats.summaries.inference import GlmSums, Overlap, ThetaScore, score_products
from dlinear.stats.summaries.merging import Together
from dlinear.stats.summaries.null_model import NullDeviance, NullSums, OffsetSums
from dlinear.stats.summaries.outcomes import ClassOutcomes, GlmOutcomes, Residuals
from dlinear.stats.summaries.qr import QRFactor
from dlinear.stats.summaries.sample import Distinct, Sample
from dlinear.stats.summaries.scores import ScoreBins
from dlinear.stats.summaries.tally import SideTally, Tally
from dlinear.stats.summaries.value_ranges import ValueRanges
from dlinear.terms.changes import inputs
from dlinear.terms.encoding import Encoding
from dlinear.terms.questions import AskLevels, AskQuantiles
from tests.summaries import assert_merges, random_block

N = 200
RANDOM = np.random.default_rng(0)
KEYS = RANDOM.integers(0, 12, (2, N))
NUMBERS = random_block(
    N,
    target=RANDOM.gamma(2, size=N),
    offset=np.linspace(0, 1, N),
    slopes=(None, np.linspace(-1, 2, N)),
    clusters=(KEYS[0] // 2, KEYS[1]),
    effect_keys=(KEYS[:1], KEYS[1:]),
)
TWO, THREE = random_block(N, n_classes=2), random_block(N, n_classes=3)
B = np.linspace(-0.2, 0.3, NUMBERS.n_columns)[:, None]
B3 = B * [1, -1, 2]
FOLDS = Folds(3, 0, np.zeros((1, 3), np.int64))
# Parts meet the levels and the classes in different orders, and the first rows lack some.
TABLE = pd.DataFrame(
    {
        "x": RANDOM.standard_normal(N).round(1),
        "gappy": np.where(RANDOM.random(N) < 0.1, np.nan, RANDOM.standard_normal(N)),
        "g": [*"p" * 20, *RANDOM.choice(list("pqrs"), N - 20)],
        "h": RANDOM.choice(list("uv"), N),
        "shop": [*RANDOM.choice(list("ab"), N - 30), *"c" * 30],
        "y": RANDOM.poisson(1.5, N).astype(float),
        "label": RANDOM.choice(["no", "yes"], N),
        "w": RANDOM.random(N),
    }
)
ROWS = pa.RecordBatch.from_pandas(TABLE)
LINE = Encoding(("x", "gappy"), ("g", "h"), "y", "w", classify=False, missing="drop")


class Case(NamedTuple):
    """The arguments of `assert_merges`."""

    summarise: Callable
    view: Callable = lambda summary: summary


def of_blocks(summarise, block=NUMBERS, **view):
    return Case(lambda rows, _: summarise(block.take(rows)), **view)


def of_values(summarise, **view):
    """For a summary that is never made of no values."""
    x = TABLE["x"].to_numpy()
    return Case(lambda rows, _: summarise(x[rows]) if len(x[rows]) else None, **view)


def of_pieces(reader, **view):
    def summarise(rows, piece):
        return reader(partial(read_slices, ROWS.schema.names, given=Batch(ROWS[rows], "")), piece)

    return Case(summarise, **view)


def part_of(case, get, view=lambda part: part):
    """For a summary that only another one makes."""
    return Case(lambda *given: (whole := case.summarise(*given)) and get(whole), view)


def gram_view(gram):
    return gram.about(np.ones(len(gram.shift)))


def tally_view(tally):
    return tally.class_weight, tally.class_rows, tally.cell_rows, tally.cell_weight


def survey_view(survey):
    met = survey.vocabulary
    levels = {name: sorted(own) for name, own in met.levels.items()}
    survey = survey.in_terms_of(Vocabulary(levels, met.target, tuple(sorted(met.classes))))
    sums = gram_view(survey.gram), tally_view(survey.tally), survey.mixed_levels
    return levels, sums, survey.n_dropped, survey.extremes, survey.observed_means


def surveys_view(surveys):
    return {key: survey_view(survey) for key, survey in surveys.items()}


def effects_view(sums):
    total = sums.total()
    effects = [each.translated(total.gram.shift) for each in total.effects]
    pairs = [csr_array((p.weights, p.columns, p.starts)).toarray() for p in total.pairs]
    return gram_view(total.gram), effects, pairs


def rows_view(block):
    table = np.column_stack([*block.numbers.arrays, *block.codes, block.target, block.weight])
    return table[np.lexsort(table.T[::-1])]


def fold_sums(block):
    models = np.array([0, 1, 1]), np.array([0, 1, 2]), [2]
    return FoldSums.of(block, Bernoulli(), B3[:, :2, None], *models, FOLDS, None, 0.0)


def glm_outcomes(block):
    rows = block.target, block.weight, block.times_repeatably(B), block.offset[:, None]
    return GlmOutcomes.of(*rows, Gamma(), 0.3, (1.0, 2.0), has_exposure=True)


def class_outcomes(block):
    scores = block.times_repeatably(B3)
    return ClassOutcomes.of(Multinomial(3), block.target, scores, scores.argmax(1), block.weight, 1)


def sample(rows, piece):
    """Its allowance has room for every row. With less, only its expectation is the same."""
    block = TWO.take(rows)
    return Sample.of(block, np.ones(len(block)), Tally.of(block, 2, piece), len(block), N, seed=0)


def by_group(encoding):
    surveyor, columns = Surveyor(encoding), tuple(encoding.columns)
    request = GroupRequest(partial(read_slices, columns), surveyor)
    return GroupReader(Loader(("shop",), columns, N), {}, request, encoding, 1, "")


@cache
def margin_reader():
    model = dl.GLM(family="poisson", features=["x", "g"]).fit(TABLE, "y").model_
    return MarginReader(model.scorer(), inputs(model.terms, open_source(TABLE).schema), True)


@cache
def joint_readers():
    """The passes that pair two models, of which one cannot score every row."""
    data = Inputs(open_source(TABLE), "y", "w")
    models = [dl.LinearRegression(formula=f"y ~ {x}", missing="drop").fit(TABLE) for x in "xg"]
    joint = JointScorer([[measuring_scorer(each.model_, data) for each in models]], None, N)
    influences = [partial(linear_influences, each.evaluate(TABLE)._influence) for each in models]
    measures = [partial(residuals, (0.0, 1.0))] * 2
    by_key = ClusterReader(replace(joint, key=("g",)), [influences])
    return JointTallier(joint, [measures]), Pairer(joint, [influences], are_counts=False), by_key


@dataclass(frozen=True)
class Span:
    """Fails unless it is merged with the rows that come next."""

    start: int
    stop: int

    def merge(self, other):
        assert self.stop == other.start
        return Span(self.start, other.stop)


def value_bins(x):
    """With too few bins for each value to have its own."""
    zeros = np.zeros(len(x), np.int32)
    return ValueBins.of(x, Addends(zeros, zeros + 2, x * x, x, 3), most=9)


def column_view(sums):
    """Which half a row is in may depend on its place."""
    return sums.bins.keys, sums.bins.sums.sum(axis=1), sums.extent, repr(sums.labels)


def table_view(sums):
    return list(map(column_view, sums.columns)), sums.classes, sums.patterns


PROFILED = of_pieces(
    ProfileReader(
        (Subject("gappy", Kind.NUMBER), Subject("h", Kind.TEXT)),
        Encoding(("gappy",), ("h",), "g", "w", classify=True, missing="drop"),
    ),
    view=lambda found: table_view(found.sums),
)
PROFILE = part_of(PROFILED, attrgetter("sums"), table_view)
CLASS_SURVEY = of_pieces(Surveyor(replace(LINE, target="label", classify=True)), view=survey_view)
TALLIES = of_pieces(
    Tallier(
        replace(LINE, categorical=(), shift=np.zeros(2)),
        B[:3],
        partial(residuals, (0.0, 1.0)),
        ("shop",),
        np.array([[-2.0, -2.0], [2.0, 2.0]]),
    )
)
GROUPS = of_pieces(
    by_group(LINE), view=lambda found: (surveys_view(found.summaries()), found.group_rows)
)
ANSWERS = of_pieces(
    Learner((AskQuantiles("x", Column("x")), AskLevels("g", Column("g"))), "w", "drop"),
    view=lambda answers: (answers.each[0], answers.each[1].rows),
)
REFERENCE = of_pieces(
    ReferenceReader(("gappy", "g"), {"g": Limit(9, "")}, 99, 50),
    view=lambda found: [each.expected for each in found.bins()],
)
CASES = {
    # Of blocks.
    "ClassOutcomes": of_blocks(class_outcomes, THREE),
    "ClusterScores": of_blocks(
        lambda block: ClusterScores.of(block, Poisson(), B, None, [0, 3, None], most=5)
    ),
    "CrossProducts": of_blocks(lambda block: block.cross_products(block.weight)),
    "Derivatives": of_blocks(lambda block: Derivatives.of(block, Multinomial(3), B3, True), THREE),
    "Distinct": of_blocks(
        partial(Distinct.of, most=N),
        random_block(N, n_numeric=0, n_classes=2),
        view=lambda distinct: rows_view(distinct.rows),
    ),
    "EffectSums": of_blocks(EffectSums.of, view=effects_view),
    "FoldGrams": of_blocks(
        partial(FoldGrams.of, folds=FOLDS, with_levels=True),
        view=lambda sums: list(map(gram_view, sums.grams)),
    ),
    "FoldParts": of_blocks(
        partial(
            FoldParts.of,
            folds=FOLDS,
            wanted=[FoldRequest(0, NullSums.of), FoldRequest(1, NullSums.of, True)],
        )
    ),
    "ClassCurvature": of_blocks(
        lambda block: ClassCurvature.of(block, np.square(block.dense[:, :2], order="C"), 1, None)
    ),
    "SparseMoments": of_blocks(
        lambda block: SparseMoments(SparseColumns.of(csr_array(block.dense)).moments(block.weight))
    ),
    "ClassDerivatives": of_blocks(
        partial(ClassDerivatives.of, family=Multinomial(3), coefficients=B3, balance=None), THREE
    ),
    "FoldSums": of_blocks(fold_sums, TWO),
    "GlmOutcomes": of_blocks(glm_outcomes),
    "GlmSums": of_blocks(partial(GlmSums.of, family=Gamma(), coefficients=B)),
    "Gram": of_blocks(lambda block: Gram.of(with_target(block)), view=gram_view),
    "SlopeMoments": of_blocks(partial(SlopeMoments.of, positions=[1]), view=lambda m: m.about(0.0)),
    "Matrices": of_blocks(lambda block: score_products(block, Bernoulli(), B, False), TWO),
    "Nesting": of_blocks(partial(Nesting.of, effect=0, way=0)),
    "NullDeviance": of_blocks(
        lambda b: NullDeviance.of(b.target, b.weight, b.offset[:, None], Gamma(), 0.3)
    ),
    "NullSums": of_blocks(NullSums.of),
    "OffsetSums": of_blocks(OffsetSums.of),
    "Overlap": of_blocks(
        partial(Overlap.of, family=Bernoulli(), coefficients=20 * B, certain=0.05),
        TWO,
        view=lambda found: (found.doubt, found.rows.row_id, found.contrasts, found.slack),
    ),
    "QRFactor": of_blocks(
        partial(QRFactor.of, shift=NUMBERS.shift, mixing=np.eye(len(B))[:, 1:4], solution=B[:, 0]),
        view=lambda qr: (qr.factor.T @ qr.factor, qr.products, qr.gradient.sum(axis=0)),
    ),
    "Residuals": of_blocks(lambda b: Residuals.of(b.target, b.offset, b.weight, 0.0, 1.0)),
    "Sample": Case(sample, lambda drawn: (rows_view(drawn.rows), drawn.whole.chance)),
    "ScoreBins": of_blocks(partial(ScoreBins.of_block, coefficients=B, positive=1), TWO),
    "Scores": of_blocks(lambda b: Scores.of(b, b.target[:, None], b.clusters[1], 2, most=4)),
    "SideTally": of_blocks(lambda block: SideTally.of_sides(block, block.target - 1, 0), THREE),
    "Tally": Case(lambda rows, piece: Tally.of(THREE.take(rows), 3, piece), tally_view),
    "ThetaScore": of_blocks(partial(ThetaScore.of, family=Poisson(), coefficients=B, theta=2.0)),
    "Together": of_blocks(partial(Together.of, summarisers={"a": NullSums.of, "b": OffsetSums.of})),
    "WorkingSums": of_blocks(
        lambda block: WorkingSums.of(
            block, [np.arange(10)] * 2, Poisson(), np.vstack([B, np.zeros((20, 1))])
        ),
        view=lambda sums: (effects_view(sums.sums), sums.loss),
    ),
    # Of one column.
    "Moments": of_values(partial(Moments.of, degree=3), view=lambda m: (m.recurrence(), m.n_rows)),
    "Extent": of_values(lambda x: Extent.of(x, x * x)),
    "TargetSpread": of_values(lambda x: TargetSpread.of(x, x * x)),
    "ValueBins": of_values(value_bins),
    "Quantiles": of_values(Quantiles.of),
    "ValueRanges": of_values(partial(ValueRanges.of, most_exact=N)),
    "Spelling": of_values(
        lambda x: Spelling.of(pa.array([f"{value:+.2g}" for value in x]), pa.float64()),
        view=attrgetter("has_plus", "has_extra_digits", "loss.value"),
    ),
    # Of pieces, each of which numbers its levels for itself.
    "InOrder": ANSWERS,
    "LevelCounts": part_of(
        ANSWERS, lambda answers: answers.each[1], lambda counts: (list(counts.levels), counts.rows)
    ),
    "Profiled": PROFILED,
    "TableSums": PROFILE,
    "ColumnSums": part_of(
        of_pieces(ProfileReader((Subject("g", Kind.TEXT),), LINE)),
        lambda found: found.sums.columns[0],
        column_view,
    ),
    "Cardinality": part_of(PROFILE, lambda sums: sums.columns[0].cardinality),
    "Reference": REFERENCE,
    "RowsByLevel": part_of(
        REFERENCE,
        lambda found: found.values[1],
        lambda by: dict(zip(by.levels, by.rows, strict=True)),
    ),
    "ByGroup": GROUPS,
    "KeyCounts": of_pieces(partial(count_keys, ["g", "shop"])),
    "Stack": part_of(GROUPS, attrgetter("stack"), lambda stack: surveys_view(stack.surveys())),
    "Counted": of_pieces(BlockReader(replace(LINE, categorical=()), NullSums.of)),
    "Survey": CLASS_SURVEY,
    "ColumnStats": part_of(CLASS_SURVEY, lambda survey: survey.parts["columns"]),
    "EffectLabels": part_of(
        of_pieces(Surveyor(replace(LINE, absorbed=(("shop",),)))),
        lambda survey: survey.parts["labels"],
        lambda labels: sorted(labels.by_column["shop"]),
    ),
    "MarginSums": of_pieces(
        lambda read, piece: margin_reader()(read, piece),
        view=lambda sums: (sums.totals, sums.weight, +sums.counts),
    ),
    "Tallies": TALLIES,
    "JointTallies": of_pieces(lambda read, piece: joint_readers()[0](read, piece)),
    "PairedVariances": of_pieces(lambda read, piece: joint_readers()[1](read, piece)),
    "ClusterInfluence": of_pieces(lambda read, piece: joint_readers()[2](read, piece)),
    "SegmentTally": part_of(TALLIES, attrgetter("whole")),
    "Subtrees": Case(
        lambda rows, piece: Subtrees.of(piece, Span(rows.start, rows.stop)), Subtrees.total
    ),
    "_Difference": of_pieces(partial(_differences, "x", "y"), view=lambda found: found is None),
}
# Protocols and a base class, which summarise nothing themselves.
ABSTRACT = {"Additive", "Mergeable", "SurveyPart"}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_merged_parts_are_the_whole(name):
    summarise, view = CASES[name]
    assert type(summarise(slice(0, N), 0)).__name__ == name
    for seed in range(6):
        assert_merges(summarise, N, view, seed)


@pytest.mark.parametrize("changes", [{"missing": "fill"}, {"family": Poisson()}])
def test_surveys_with_gaps_or_sides(changes):
    def view(survey):
        # The placeholders in gaps differ by piece, and so do the sums over them.
        return survey.observed_means, survey.extremes, sorted(survey.mixed_levels[0])

    for seed in range(6):
        assert_merges(of_pieces(Surveyor(replace(LINE, **changes))).summarise, N, view, seed)


def test_a_survey_takes_a_summary_that_it_does_not_know():
    surveyor = Surveyor(LINE, extras={"mine": lambda block: Tally.of(block, 1, 0)})
    first, second = (of_pieces(surveyor).summarise(slice(*r), 0) for r in [(50, N), (0, 50)])
    survey = first.merge(second)
    rows = survey.parts["mine"].cell_rows[0][:, 0]
    counts = dict(zip(survey.vocabulary.levels["g"], rows, strict=True))
    assert counts == TABLE.dropna()["g"].value_counts().to_dict()


@pytest.mark.slow
def test_every_class_that_merges_has_a_case():
    trees = (ast.parse(path.read_text()) for path in Path(dl.__file__).parent.rglob("*.py"))
    classes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    found = {c.name for c in classes if "merge" in (getattr(each, "name", "") for each in c.body)}
    while heirs := {c.name for c in classes if found & set(map(ast.unparse, c.bases))} - found:
        found |= heirs
    assert found - ABSTRACT == CASES.keys()
