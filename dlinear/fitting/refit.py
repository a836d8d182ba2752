"""What `reuse` does for a fit: it keeps each file's survey, and a likelihood's last answer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from dlinear.fitting.estimates import Estimates
from dlinear.fitting.first_pass import LastFit
from dlinear.fitting.fit import Fitted, fit, passes_of
from dlinear.fitting.options import Options
from dlinear.fitting.surveying import survey
from dlinear.formulas.profiles import Profiler
from dlinear.passes.reuse import ReuseFolder
from dlinear.passes.surveyor import Surveyor
from dlinear.results.model import Model
from dlinear.runtime.pieces import Piece
from dlinear.runtime.storage import StorageOptions
from dlinear.runtime.summary_file import token
from dlinear.sources.inputs import Inputs
from dlinear.sources.parquet.table import ParquetTable
from dlinear.sources.source import Source, Wrapper

# These leave a survey as it is, so that changing one starts from the same entries.
_OF_THE_SOLVER = {
    *("alpha", "alphas", "l1_ratio", "standardize", "solver", "tol", "max_iter"),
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
    with passes_of(options):
        kept = Refit(inputs, options)
        fitted = fit(kept.inputs, options, kept.last)
        if kept.last and fitted.problem.design.start and not _is_finite(fitted.estimates):
            # Without an optimum, where a fit ends depends on where it began.
            fitted = fit(kept.inputs, options)
        model, n_passes = fitted.model, fitted.model.fit.n_passes
        if kept.keeps_answers and _is_finite(fitted.estimates):
            n_passes += kept.keep(fitted)
    changes = {"notes": (*model.fit.notes, *kept.notes), "n_passes": n_passes}
    return model.model_copy(update={"fit": model.fit.model_copy(update=changes)})


def _is_finite(estimates: Estimates) -> bool:
    separated = estimates.flags.get("separated")
    return not (estimates.failure or (separated is not None and separated.any()))


class Refit:
    """inputs: whose passes use the folder. last: where a likelihood starts."""

    def __init__(self, inputs: Inputs, options: Options) -> None:
        self.inputs, self._options = inputs, options
        self.last: LastFit | None = None
        self.notes: tuple[str, ...] = ()
        self.keeps_answers = self._is_by_file = False
        if options.reuse is not None:
            self._open(options.reuse)

    @property
    def can_keep_surveys(self) -> bool:
        """Whether a likelihood's first pass, at fixed coefficients, depends on each file alone."""
        return self._is_by_file and self._options.can_start_warm and self._options.missing != "fill"

    def keep(self, fitted: Fitted) -> int:
        """Keep a likelihood's optimum. Returns the number of passes that this took.

        Each file's derivatives at the optimum give the next fits their first Newton step. They are
        not made again for as long as two more passes reach the new optimum from there.
        """
        design, encoding = fitted.problem.design, fitted.problem.design.encoding
        is_near = design.passes.count - self.inputs.source.n_reads <= 3
        if design.start and self.last and self.last.has_surveys and is_near:
            return 0
        start = fitted.problem.warm_start(fitted.estimates)
        assert start
        last = LastFit(start, encoding.numeric, encoding.categorical, design.rows.in_memory)
        has_sums = design.is_dense and start.family.n_predictors == 1
        if self.can_keep_surveys and has_sums and not last.was_in_memory:
            last = replace(last, has_surveys=True)
            survey(self.inputs, self._options, last)
        self._answers.put(self._about, last)
        self._answers.keep_only([self._about])
        return int(last.has_surveys)

    def _open(self, url: str) -> None:
        inputs, options, source = self.inputs, self._options, self.inputs.source
        settings = options.model_dump_json(exclude=_OF_THE_SOLVER)
        model = [type(options).__name__, settings, inputs.target, inputs.weight]
        # The options give only the family's name, and a user's may have been defined again.
        self._about = token([model, options.distribution])
        self._surveys, self._answers = (
            ReuseFolder(url, _storage_options(source, url), [model, kind], source.footprint)
            for kind in ("surveys", "answer")
        )
        if not options.is_quadratic and (options.cv or options.absorbs):
            self.notes = (_SEARCHED if options.cv else _ABSORBED,)
            return
        if not options.is_quadratic:
            self.last, self.keeps_answers = self._answers.get(self._about), True
        if isinstance(source, ParquetTable) and (options.is_quadratic or options.can_start_warm):
            # A row's fold follows from its piece, so a search cuts the table as a fresh fit does.
            table = source.stamped(by_file=not options.cv)
            table.reducer, self._is_by_file = self._reduce, True
            self.inputs = replace(inputs, source=table)
        elif options.is_quadratic:
            self.notes = (_NOT_FILES,)
        if self.last and not self.can_keep_surveys:
            self.last = replace(self.last, has_surveys=False)

    def _reduce(
        self, label: str, pieces: Sequence[Piece], reader: Any, compute: Callable[[], Any]
    ) -> Any:
        """Only a first survey is kept, and never one that holds rows."""
        if isinstance(reader, Profiler):
            self._is_by_file = False  # what the terms learn moves with each new file
        is_first = isinstance(reader, Surveyor) and reader.encoding.fill is None
        if not is_first or reader.sample or reader.max_distinct:
            return compute()
        if not all(piece.stamp for piece in pieces):
            return compute()
        return self._surveys.reduce(
            pieces, reader, label, about=self._about, is_positional=reader.n_folds > 1
        )


def _storage_options(source: Source, url: str) -> StorageOptions:
    """The data's own, for a folder on the same kind of store."""
    while isinstance(source, Wrapper):
        source = source.base
    if not isinstance(source, ParquetTable) or "://" not in url:
        return None
    is_alike = url.partition("://")[0] in source.filesystem.protocol
    return source.filesystem.storage_options if is_alike else None
