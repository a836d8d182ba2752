"""Encoding the rows of many small groups at once, and handing each a slice of that one block.

Making a block costs Python time for each column, which for a few hundred rows is far more than
their sums cost. Each group gets the summary that it would have got from a block of its own.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from dlinear.passes.by_group.memory import can_hold
from dlinear.passes.by_group.stack import MAX_LEVELS, Stack, can_stack
from dlinear.passes.revisits import BlockReader, Counted
from dlinear.passes.survey import Vocabulary
from dlinear.passes.surveyor import Surveyor
from dlinear.runtime.pieces import Batch
from dlinear.sources.groups import Key
from dlinear.sources.levels import Level
from dlinear.stats.arrays import Floats, Ints
from dlinear.stats.blocks.block import RANK_BITS, Block
from dlinear.stats.blocks.coded import CodedColumns
from dlinear.stats.blocks.compiled import code_kernels
from dlinear.stats.summaries.gram import with_target
from dlinear.terms.encoder import Encoded, Encoder, skipped_rows
from dlinear.terms.encoding import Encoding
from dlinear.terms.limits import Cost

# The fields of an encoding that each group learns for itself. The others must be the same for all.
_OWN: dict[str, Any] = dict.fromkeys(["levels", "classes", "shift", "fill"]) | {"is_finite": False}
_ROWS_FOR_A_SHIFT = 15


def common_encoding(readers: Collection[Any]) -> Encoding | None:
    """An encoding that serves all the readers, if they are one survey or all `BlockReader`s."""
    first, *_ = readers
    is_survey = len(readers) == 1 and isinstance(first, Surveyor) and first.encoding.fill is None
    if not (is_survey or all(isinstance(each, BlockReader) for each in readers)):
        return None
    names = [field.name for field in fields(Encoding) if field.name not in _OWN]
    settings = [[getattr(each.encoding, name) for name in names] for each in readers]
    if (
        first.encoding.id_columns
        or first.encoding.sparse
        or any(each != settings[0] for each in settings)
    ):
        return None
    return replace(first.encoding, **_OWN)


def summaries(
    encoding: Encoding,
    batch: Batch,
    runs: Mapping[Key, slice],
    readers: Sequence[Any],
    piece: int,
) -> dict[Key, Any] | Stack | None:
    """`runs` cover the batch, and each has its reader. None if the groups need blocks of their own.

    A `DataError` may be the fault of any one of them.
    """
    encoder = Encoder(encoding, piece)
    whole = encoder.encode(batch)
    if whole.gaps or not len(whole.block) or sum(whole.block.n_levels) > MAX_LEVELS:
        return None
    edges = np.array([0, *(run.stop for run in runs.values())])
    used = edges if whole.kept is None else np.searchsorted(whole.kept, edges)
    blocks = _numbered_apart(whole.block, used, len(encoder.class_coder), piece)
    if not isinstance(surveyor := readers[0], Surveyor):
        return _later_summaries(encoder, zip(runs, blocks, readers, strict=True))
    cost = Cost(len(encoding.numeric), whole.block.n_levels, len(encoder.class_coder) or 1)
    if not can_hold(len(runs), cost, surveyor.n_folds):
        return None
    skipped = skipped_rows(whole.skips, len(batch.rows))
    n_skipped = np.add.reduceat(skipped.astype(np.int64), edges[:-1]).tolist()
    if can_stack(surveyor):
        rows, vocabulary = with_target(whole.block), Vocabulary.met_by(encoder, encoding)
        return Stack.of(runs, vocabulary, rows, used, _middle_values(rows, used), n_skipped)
    groups = zip(runs, blocks, _middle_values(whole.block, used), n_skipped, strict=True)
    return {
        key: surveyor.of_block(encoder, Encoded(block.shifted_to(shift), None, n, {}, {}), piece)
        for key, block, shift, n in groups
    }


def _later_summaries(
    encoder: Encoder, groups: Iterable[tuple[Key, Block, BlockReader[Any]]]
) -> dict[Key, Any] | None:
    met = [coder.levels.values for coder in encoder.coders], encoder.class_coder.levels.values
    found = {}
    for key, block, reader in groups:
        if (recoded := _recoded(block, reader.encoding, *met)) is None:
            return None
        found[key] = Counted(reader.summarise(recoded), len(block))
    return found


def _numbered_apart(block: Block, edges: Ints, n_classes: int, piece: int) -> Iterator[Block]:
    """Each group's rows, with the ids that they would have alone."""
    for rows in map(slice, edges[:-1].tolist(), edges[1:].tolist()):
        own = block.take(rows)
        code_kernels().fill_ranks(
            own.classes, np.full(n_classes or 1, piece << RANK_BITS), own.row_id
        )
        yield own


def _middle_values(block: Block, edges: Ints) -> Floats:
    """(groups, numeric columns): a middle value of each group's first rows."""
    lengths = np.maximum(np.diff(edges), 1)[:, None]
    rows = np.minimum(edges[:-1, None] + np.arange(_ROWS_FOR_A_SHIFT) % lengths, len(block) - 1)
    middles = np.empty((len(rows), len(block.numbers.arrays)))
    for column, values in zip(middles.T, block.numbers.arrays, strict=True):
        column[:] = np.sort(values[rows])[:, _ROWS_FOR_A_SHIFT // 2]
    return middles


def _recoded(
    block: Block, own: Encoding, levels: Sequence[Sequence[Level]], classes: Sequence[Level]
) -> Block | None:
    """With the group's own codes and shift. None if it has a level that the group does not know."""
    known = [each.codes if each else {} for each in own.known_levels]
    codes = tuple(map(_looked_up, block.codes, levels, known))
    target = block.target
    if own.classify:
        numbers = {label: code for code, label in enumerate(own.classes or ())}
        target = _looked_up(target, classes, numbers)
    if own.shift is None or any(c.min(initial=0) < 0 for c in (*codes, *[target] * own.classify)):
        return None
    factors = map(CodedColumns, codes, map(len, known), (each.slope for each in block.factors))
    return replace(block, parts=(block.numbers.shifted_to(own.shift), *factors), target=target)


def _looked_up(codes: np.ndarray, met: Sequence[Level], known: Mapping[Level, int]) -> np.ndarray:
    return np.array([known.get(level, -1) for level in met], codes.dtype).take(codes)
