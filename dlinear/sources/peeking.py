"""The shapes of a table's vectors, from its first rows, since a list's type has no length."""

from collections.abc import Container, Iterable, Sequence
from functools import partial

import numpy as np

from dlinear.expressions.kinds import Kind
from dlinear.runtime.execution import gather_pieces
from dlinear.runtime.pieces import Read
from dlinear.sources.source import Source
from dlinear.sources.vectors import VectorShape, element_kind, holds_vectors, n_stored, sizes_of

_ROWS = 256


def with_shapes_found(source: Source, columns: Iterable[str], categories: Container[str]) -> Source:
    """With the shape of each of these columns that holds vectors or tags, unless all are null.

    categories: those whose lists are tags, even if they hold numbers.
    """
    schema, shapes = source.schema, dict[str, VectorShape]()
    known = schema.types.keys() - schema.conflicts.keys() - schema.vectors.keys()
    wanted = [name for name in columns if name in known and schema.kind(name) is Kind.NESTED]
    wanted = [name for name in wanted if _is_usable(source, name)]
    for chosen in (slice(1), slice(1, None)):  # the first piece nearly always has some values
        if names := [name for name in wanted if name not in shapes]:
            pieces, reader = source.pieces(names)[chosen], partial(_of_piece, names)
            for found in gather_pieces(pieces, reader, "Finding lengths", source.in_memory):
                shapes = found | shapes
    tags = {name: shape._replace(size=0) for name, shape in shapes.items() if name in categories}
    return source.with_vectors(shapes | tags)


def _is_usable(source: Source, name: str) -> bool:
    dtype = source.schema.types[name]
    return holds_vectors(dtype) or element_kind(dtype) is Kind.TEXT


def _of_piece(names: Sequence[str], read: Read, piece: int) -> dict[str, VectorShape]:
    shapes: dict[str, VectorShape] = {}
    for rows, _ in read(_ROWS):
        for name in set(names) - shapes.keys():
            if (is_filled := (sizes := sizes_of(rows[name])) > 0).any():
                # The commonest, so that an odd row is the one refused, even if it comes first.
                lengths, counts = np.unique(sizes[is_filled], return_counts=True)
                size = int(lengths[counts.argmax()]) * holds_vectors(rows[name].type)
                shapes[name] = VectorShape(size, float(n_stored(rows[name])[is_filled].mean()))
        if len(shapes) == len(names):
            break
    return shapes
