"""Fitting each candidate to all the folds but one, for each fold in turn."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dlinear.errors import DataError, OptionError, rewording
from dlinear.expressions.tree import Column, learnt_calls
from dlinear.fitting.faults.refusal import naming_all_faults
from dlinear.fitting.fit import fit
from dlinear.fitting.options import Options
from dlinear.fitting.search.from_passes import n_fits_of
from dlinear.model.model import Model
from dlinear.passes.by_fold.assignment import Assigner, Folded, by_key, by_list, by_rank, count_keys
from dlinear.passes.by_fold.runner import FoldPasses, Held
from dlinear.passes.passes import Passes
from dlinear.sources.inputs import Inputs
from dlinear.sources.sampling.draws import Strata
from dlinear.sources.sampling.strata import Population
from dlinear.sources.source import Source
from dlinear.terms.computed import with_column
from dlinear.terms.encoding import Encoding

_CLASS = "__dlinear_class__"


class FoldFits(NamedTuple):
    """models: by name, one for each held-out fold. inputs: with the column `FOLD`."""

    models: dict[str, list[Model]]
    inputs: Inputs
    n_passes: int


def fit_folds(
    candidates: Mapping[str, Options], inputs: Inputs, n_folds: int, key: Sequence[str], seed: int
) -> FoldFits:
    """Each model is the ordinary fit to its training rows, without standard errors."""
    # Inverting the seed's bits makes these folds independent of those of a search.
    if key:
        table, n_rows = _by_key(inputs.source, key, n_folds, ~seed)
    else:
        with _naming_faults(inputs, candidates.values()):
            for options in candidates.values():  # refuses what the schema shows, before any pass
                options.terms(inputs.source.schema, inputs.target, inputs.weight)
        strata = _strata(inputs, next(iter(candidates.values())))
        table, n_rows = _by_rank(strata, n_folds, ~seed)
    inputs, passes = replace(inputs, source=table), FoldPasses(table, n_folds, n_rows)
    work = {
        Held(name, fold): partial(_fit, Held(name, fold), inputs, options)
        for fold in range(n_folds)
        for name, options in candidates.items()
    }
    try:
        with _naming_faults(inputs, candidates.values()):
            found = passes.run(work, max(map(n_fits_of, candidates.values())))
    except _Refusal as refusal:
        (name, fold), error = refusal.args
        where = f"{name!r} cannot be fitted with fold {fold} held out."
        with rewording(lambda why: f"{where} {why}"), naming_all_faults(inputs, candidates[name]):
            raise error from None
    models = {name: [found[Held(name, k)] for k in range(n_folds)] for name in candidates}
    return FoldFits(models, inputs, passes.count)


@contextmanager
def _naming_faults(inputs: Inputs, candidates: Iterable[Options]) -> Iterator[None]:
    """For a refusal that may be any candidate's. It gains the faults of the first that has some."""
    try:
        yield
    except (DataError, OptionError) as error:
        for options in candidates:
            try:
                with naming_all_faults(inputs, options):
                    raise error
            except (DataError, OptionError) as named:
                if named is not error:
                    raise
        raise


class _Refusal(Exception):
    """Carries a `Held` and its error past `run_together`, which would let the other fits go on."""


def _fit(held: Held, inputs: Inputs, options: Options, rows: Source) -> Model:
    inputs = replace(inputs, source=rows)
    options = options.without_errors()
    try:
        problem, _, model = fit(inputs, options)
        has_optimum = model.fit.converged and "separated" not in model.estimates.flags
        if problem.design.start and not has_optimum:
            # Where such a fit ends depends on its start, which has seen every fold.
            model = fit(inputs, options).model
    except (DataError, OptionError) as error:
        raise _Refusal(held, error) from None
    return model


def _strata(inputs: Inputs, options: Options) -> Strata:
    """The classes, if there are any that can be known before a fit."""
    response = options.outline and options.outline.terms.response
    expression = response.expression if response else Column(inputs.target)
    if not options.classifies or any(learnt_calls(expression)):
        return Strata(inputs.source, [])
    if isinstance(expression, Column):
        return Strata(inputs.source, [expression.column])
    return Strata(with_column(inputs.source, _CLASS, expression), [_CLASS])


def _by_key(
    source: Source, key: Sequence[str], n_folds: int, seed: int
) -> tuple[Source, int | None]:
    """The source with its folds, and its length if that is known."""
    reading = Encoding((), tuple(key), None, None, classify=False, missing="fill")
    passes = Passes(source, reading)
    counts = passes.run("counting keys", partial(count_keys, key))
    assign: Assigner = partial(by_key, key, n_folds, seed)
    if counts.keys is not None:
        if len(counts.keys) < n_folds:
            raise OptionError(
                f"cv={n_folds} is more folds than the {len(counts.keys)} values of `key`. Lower "
                "`cv`, or choose a finer `key`."
            )
        assign = partial(by_list, key, counts.keys, counts.dealt(n_folds, seed))
    lengths = [piece.n_rows for piece in passes.pieces]
    n_rows = None if None in lengths else sum(filter(None, lengths))
    return Folded(source, key, [assign] * len(lengths), passes.count), n_rows


def _by_rank(strata: Strata, n_folds: int, seed: int) -> tuple[Source, int]:
    population, columns = strata.population, strata.columns
    plan = population.plan(lambda sizes: sizes, seed)
    _check_sizes(population, n_folds, has_classes=bool(columns))
    assigners = [
        partial(by_rank, share, columns, strata.may_change, n_folds, seed)
        for share in population.piece_shares(plan, columns)
    ]
    return Folded(strata.source, columns, assigners, strata.n_reads), int(plan.sizes.sum())


def _check_sizes(population: Population, n_folds: int, has_classes: bool) -> None:
    sizes = population.class_sizes
    if (n_rows := sizes.sum()) < n_folds:
        raise OptionError(f"cv={n_folds} is more folds than the {n_rows} rows. Lower `cv`.")
    if has_classes and sizes.min() < 2:
        raise DataError(
            f"The class {population.classes[sizes.argmin()]!r} has only one row, so one fold "
            "would have to train without it. Leave that class out with `where`."
        )
