"""What `reuse` does for a fit: it keeps each file's survey, and a likelihood's last optimum."""

from dataclasses import replace

from dlinear.fitting.estimates import Estimates
from dlinear.fitting.first_pass import LastFit
from dlinear.fitting.fit import fit, passes_of
from dlinear.fitting.options import Options
from dlinear.fitting.surveying import survey
from dlinear.model.model import Model
from dlinear.passes.reuse import ReuseFolder
from dlinear.runtime.runner import wrapping_passes
from dlinear.runtime.storage import StorageOptions
from dlinear.sources.inputs import Inputs
from dlinear.sources.parquet.table import ParquetTable
from dlinear.sources.source import Source, Wrapper
from dlinear.terms.encoding import fills

# These leave a survey as it is, so that changing one starts from the same entries.
_SOLVER_OPTIONS = {
    *("alpha", "alphas", "l1_ratio", "penalty_factor", "standardize", "solver", "tol", "max_iter"),
    *("cov_type", "unseen", "threshold", "reuse"),
}
_NOT_FILES = (
    "Nothing is reused: least squares keeps a summary for each file, so it needs Parquet files or "
    "a table, with the target as a column and without a random split."
)
_SEARCHED = "Nothing is reused: a search starts each of its fits from the one before."
_ABSORBED = "Nothing is reused: a Poisson model with absorbed effects finds its own start."


def refit(inputs: Inputs, options: Options) -> Model:
    """A fit that uses what earlier ones kept in the folder `reuse`, and keeps its own."""
    surveys, optima = _folder(inputs, options, "surveys"), _folder(inputs, options, "answer")
    table = inputs.source if isinstance(inputs.source, ParquetTable) else None
    notes = _why_nothing_is_reused(options, has_files=table is not None)
    if table and (options.is_quadratic or options.can_start_warm):
        # A row's fold follows from its piece, so a search cuts the table as a fresh fit does.
        inputs = replace(inputs, source=table.stamped(by_file=not options.cv))
    with passes_of(options), wrapping_passes(surveys.run):
        if options.is_quadratic or notes:
            model, n_more = fit(inputs, options).model, 0
        else:
            model, n_more = _refit_likelihood(inputs, options, optima, has_files=table is not None)
    changes = {"notes": (*model.fit.notes, *notes), "n_passes": model.fit.n_passes + n_more}
    return model.model_copy(update={"fit": model.fit.model_copy(update=changes)})


def _why_nothing_is_reused(options: Options, has_files: bool) -> tuple[str, ...]:
    if options.is_quadratic:
        return () if has_files else (_NOT_FILES,)
    return (_SEARCHED,) if options.cv else (_ABSORBED,) if options.absorbs else ()


def _refit_likelihood(
    inputs: Inputs, options: Options, optima: ReuseFolder, has_files: bool
) -> tuple[Model, int]:
    """Start at the last optimum, and keep the new one. Gives the passes that keeping it took.

    Each file's derivatives at the optimum give the next fits their first Newton step. They are not
    made again for as long as two more passes reach the new optimum from there.
    """
    # At fixed coefficients, a file's survey then depends on that file alone.
    is_by_file = has_files and options.can_start_warm and not fills(options.missing)
    # The folder knows only the family's name, and a user's family may have been defined again.
    subject = options.distribution
    last: LastFit | None = optima.get(subject)
    if last and not is_by_file:
        last = replace(last, has_surveys=False)
    problem, estimates, model = fit(inputs, options, last)
    if last and problem.design.start and not _is_finite(estimates):
        # Without an optimum, where a fit ends depends on where it began.
        problem, estimates, model = fit(inputs, options)
    design, encoding = problem.design, problem.design.encoding
    is_near = design.passes.count - inputs.source.n_reads <= 3
    if not _is_finite(estimates) or (design.start and last and last.has_surveys and is_near):
        return model, 0
    start = problem.warm_start(estimates)
    assert start
    last = LastFit(start, encoding.numeric, encoding.categorical, design.rows.in_memory)
    has_derivatives = design.is_dense and start.family.n_predictors == 1
    if is_by_file and has_derivatives and not (design.has_learnt_terms or last.was_in_memory):
        last = replace(last, has_surveys=True)
        survey(inputs, options, last)
    optima.put(subject, last)
    optima.keep_only([subject])
    return model, int(last.has_surveys)


def _is_finite(estimates: Estimates) -> bool:
    separated = estimates.flags.get("separated")
    return not (estimates.failure or (separated is not None and separated.any()))


def _folder(inputs: Inputs, options: Options, kind: str) -> ReuseFolder:
    url, source = options.reuse, inputs.source
    assert url is not None
    settings = options.model_dump_json(exclude=_SOLVER_OPTIONS)
    model = [type(options).__name__, settings, inputs.target, inputs.weight]
    return ReuseFolder(url, _storage_options(source, url), [model, kind], source.footprint)


def _storage_options(source: Source, url: str) -> StorageOptions:
    """The data's own, for a folder on the same kind of store."""
    while isinstance(source, Wrapper):
        source = source.base
    if not isinstance(source, ParquetTable) or "://" not in url:
        return None
    is_alike = url.partition("://")[0] in source.filesystem.protocol
    return source.filesystem.storage_options if is_alike else None
