"""What `reuse` does for a fit: least squares keeps each file's survey, and others their answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dlinear.fitting.options import Options
from dlinear.passes.pilot import Pilot
from dlinear.passes.reuse import ReuseFolder
from dlinear.passes.survey import Surveyor
from dlinear.runtime.pieces import Piece
from dlinear.runtime.storage import StorageOptions
from dlinear.sources.inputs import Inputs
from dlinear.sources.parquet.table import ParquetTable
from dlinear.sources.source import Source, Wrapper

# These leave a survey as it is, so that changing one starts from the same entries.
_OF_THE_SOLVER = {
    *("alpha", "alphas", "l1_ratio", "standardize", "solver", "tol", "max_iter"),
    *("cov_type", "unseen", "threshold", "reuse"),
}
_ANSWER = "the last answer"
_NOT_FILES = (
    "Nothing is reused: least squares keeps a summary for each file, so it needs Parquet files or "
    "a table, with the target as a column and without a random split."
)
_SEARCHED = "Nothing is reused: a search starts each of its fits from the one before."
_ABSORBED = "Nothing is reused: a Poisson model with absorbed effects finds its own start."


@dataclass(frozen=True)
class Answer:
    """A fit's coefficients, for a block of these `columns`.

    was_in_hand: whether the survey could hold all the distinct rows, which saves more than a start.
    """

    pilot: Pilot
    columns: tuple[tuple[str, ...], tuple[str, ...]]
    was_in_hand: bool


class Refit(NamedTuple):
    """inputs: whose passes use the folder. last: where to start. keep: stores the new answer."""

    inputs: Inputs
    last: Answer | None = None
    keep: Callable[[Answer], None] | None = None
    notes: tuple[str, ...] = ()


def prepare(inputs: Inputs, options: Options) -> Refit:
    if options.reuse is None:
        return Refit(inputs)
    source, settings = inputs.source, options.model_dump_json(exclude=_OF_THE_SOLVER)
    model = [type(options).__name__, settings, inputs.target, inputs.weight]
    access = _storage_options(source, options.reuse)
    folder = ReuseFolder(options.reuse, access, model, source.footprint)
    if not options.is_quadratic:
        if options.cv or options.absorbs:
            return Refit(inputs, notes=(_SEARCHED if options.cv else _ABSORBED,))
        last = folder.get([model, _ANSWER])
        return Refit(inputs, last, lambda answer: _keep(folder, [model, _ANSWER], answer))
    if not isinstance(source, ParquetTable):
        return Refit(inputs, notes=(_NOT_FILES,))
    # A row's fold follows from its piece, so a search must cut the table as a fresh fit does.
    table = source.stamped(by_file=not options.cv)
    table.reducer = _FirstSurvey(folder, model)
    return Refit(replace(inputs, source=table))


class _FirstSurvey:
    """Later passes depend on all the rows, through a mean or the coefficients, and are not kept."""

    def __init__(self, folder: ReuseFolder, model: object) -> None:
        self._folder, self._model, self._is_done = folder, model, False

    def __call__(
        self, label: str, pieces: Sequence[Piece], reader: Any, compute: Callable[[], Any]
    ) -> Any:
        is_first = isinstance(reader, Surveyor) and reader.encoding.fill is None
        if self._is_done or not (is_first and all(piece.stamp for piece in pieces)):
            return compute()
        self._is_done = True
        return self._folder.reduce(
            pieces, reader, label, about=self._model, is_positional=reader.n_folds > 1
        )


def _keep(folder: ReuseFolder, about: object, answer: Answer) -> None:
    folder.put(about, answer)
    folder.keep_only([about])


def _storage_options(source: Source, url: str) -> StorageOptions:
    """The data's own, for a folder on the same kind of store."""
    while isinstance(source, Wrapper):
        source = source.base
    if not isinstance(source, ParquetTable) or "://" not in url:
        return None
    is_alike = url.partition("://")[0] in source.filesystem.protocol
    return source.filesystem.storage_options if is_alike else None
