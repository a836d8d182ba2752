"""One schema for all the files of a table and their hive keys, and converting values to it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from dlinear.errors import DataError
from dlinear.expressions.kinds import (
    EXACT_IN_FLOAT64,
    as_written,
    is_narrow_float,
    kind_of,
    to_float64,
    value_type,
)
from dlinear.sources.files.listing import File, Listing
from dlinear.sources.parquet.footers import Footer
from dlinear.sources.schema import Schema, widest
from dlinear.sources.spellings import Loss, Spelling

Flags = TypeVar("Flags", Loss, frozenset[str])

# With neither a point nor a sign, as in 12E3, an exponent is more likely a part of a code.
_FLOAT_KEY = re.compile(r"-?[0-9]{1,15}(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?")


def unify(footers: Sequence[Footer], listing: Listing) -> Schema:
    """Match columns by name over all files, and widen their types.

    `footers` may be those of only some files. The types of hive keys are inferred from all the
    paths.
    """
    empty = {footer.file.path for footer in footers if not footer.n_rows}
    listed = [file for file in listing.files if file.path not in empty] or listing.files
    footers = [footer for footer in footers if footer.n_rows] or footers
    distinct = _distinct(footers)
    examples, conflicts = _stored_types(distinct), dict(_repeated_names(distinct))
    layouts = {id(footer.layout): footer.layout for footer in footers}.values()
    dictionaries = set().union(*(layout.dictionaries for layout in layouts))
    losses = _united(layout.losses for layout in layouts)

    keys = dict.fromkeys(name for file in listed for name in file.keys)
    only_in_paths = [name for name in keys if name not in examples and listing.declared is None]
    for name in only_in_paths:
        texts = [text for text in {file.keys.get(name) for file in listed} if text is not None]
        dtype = _key_type(texts)
        examples[name][dtype] = listed[0]
        losses[name] = Spelling.of(pa.array(texts, pa.string()), dtype).loss
        if any(re.match(r"-?0[0-9]", text) for text in texts) and dtype != pa.string():
            # A key such as 01 is a code: a number to filters, but a level to a fit.
            losses[name] = Loss.AS_LEVEL | Loss.IN_OUTPUT
            dictionaries.add(name)

    types = {}
    for name, files in examples.items():
        if (widest_type := widest(files)) is None:
            widest_type, conflicts[name] = pa.null(), _describe_conflict(name, files)
        is_in_nanoseconds = pa.types.is_timestamp(widest_type) and widest_type.unit == "ns"
        if is_in_nanoseconds and any(name in footer.far_dated for footer in footers):
            widest_type = pa.timestamp("us", widest_type.tz)
        types[name] = widest_type
    if listing.declared is not None:
        types = {field.name: widest([field.type]) for field in listing.declared}
        dictionaries, conflicts = set(), dict(_changed_structs(examples, listing.declared))

    index = {name for layout in layouts for name in layout.index}
    extras = frozenset(index | listing.outer_keys.intersection(only_in_paths))
    ordered = frozenset(name for layout in layouts for name in layout.ordered)
    null_spellings = _united(layout.null_spellings for layout in layouts)
    offsets = _united(layout.offsets for layout in layouts)
    coded, gaps = frozenset(dictionaries), _gaps(distinct, types.keys())
    return Schema(types, coded, extras, conflicts, gaps, ordered, null_spellings, offsets, losses)


def _stored_types(footers: Sequence[Footer]) -> dict[str, dict[pa.DataType, File]]:
    """For each column, the types in which it is stored, each with the first file that has it."""
    examples: dict[str, dict[pa.DataType, File]] = defaultdict(dict)
    for footer in footers:
        for name, dtype in footer.layout.fields:
            # Writers give a column of nothing but nulls whatever type they like.
            is_null = footer.nulls.get(name) == footer.n_rows
            examples[name].setdefault(pa.null() if is_null else dtype, footer.file)
    return examples


def _repeated_names(footers: Sequence[Footer]) -> Iterator[tuple[str, str]]:
    """A conflict for each name that a file gives to two columns."""
    for footer in footers:
        for name, count in Counter(name for name, _ in footer.layout.fields).items():
            if count > 1:
                yield name, f"{footer.file.name} has two columns {name!r}. Rename one."


def _gaps(footers: Sequence[Footer], names: Set[str]) -> dict[str, str]:
    """For each column that has missing values, a file that lacks it, or else one with nulls."""
    gaps: dict[str, str] = {}
    for footer in footers:
        for name in filter(footer.nulls.get, footer.layout.types):
            gaps.setdefault(name, f"has missing values in {footer.file.name}")
    for footer in footers:
        for name in names - footer.layout.types.keys() - _filled_keys(footer.file):
            gaps[name] = f"is absent from {footer.file.name}"
    return gaps


def _united(parts: Iterable[Mapping[str, Flags]]) -> dict[str, Flags]:
    united: dict[str, Flags] = {}
    for name, values in (each for part in parts for each in part.items()):
        united[name] = united.get(name, values) | values
    return united


def _distinct(footers: Sequence[Footer]) -> list[Footer]:
    """One footer for each combination of columns, nulls and keys."""
    distinct: dict[object, Footer] = {}
    for footer in footers:
        nulls = tuple((name, n == footer.n_rows, bool(n)) for name, n in footer.nulls.items())
        distinct.setdefault((id(footer.layout), nulls, _filled_keys(footer.file)), footer)
    return list(distinct.values())


def _changed_structs(
    examples: Mapping[str, Mapping[pa.DataType, File]], declared: pa.Schema
) -> Iterator[tuple[str, str]]:
    """A conflict for each nested column whose inner fields differ between a file and the table.

    Inner fields are matched by name alone, which would be wrong once one has been renamed.
    """

    def inner_names(dtype: pa.DataType) -> list[object]:
        fields = map(dtype.field, range(dtype.num_fields))
        return [
            (pa.types.is_struct(dtype) and each.name, inner_names(each.type)) for each in fields
        ]

    for field in declared:
        stored = (dtype for dtype in examples.get(field.name, ()) if dtype != pa.null())
        if any(inner_names(dtype) != inner_names(field.type) for dtype in stored):
            yield field.name, f"Column {field.name!r} has renamed or added fields. Leave it out."


def _filled_keys(file: File) -> frozenset[str]:
    return frozenset(name for name, value in file.keys.items() if value is not None)


def _key_type(texts: Sequence[str]) -> pa.DataType:
    """Numbers or booleans, unless that would merge keys that differ, such as 01 and 1."""
    if all(text.lower() in ("true", "false") for text in texts):
        return pa.bool_() if texts else pa.null()
    if all(re.fullmatch(r"-?[0-9]{1,19}", text) and abs(int(text)) < 2**63 for text in texts):
        return pa.int64() if len(set(map(int, texts))) == len(texts) else pa.string()
    if all(_FLOAT_KEY.fullmatch(text) for text in texts):
        return pa.float64() if len(set(map(float, texts))) == len(texts) else pa.string()
    return pa.string()


def _describe_conflict(name: str, files: Mapping[pa.DataType, File]) -> str:
    holdings = " but ".join(
        f"{kind_of(dtype)} ({dtype}) in {file.name}"
        for dtype, file in files.items()
        if dtype != pa.null()
    )
    return f"Column {name!r} holds {holdings}. Give it one type, or leave it out."


def widened(values: pa.Array, field: pa.Field, is_compared: bool, origin: str) -> pa.Array:
    """Cast a column from one file's type to the table's.

    is_compared: whether it is used as levels or in comparisons. Values that were equal must then
        stay equal, and others distinct. Text may stay a dictionary.
    """
    if field.type == pa.float64():
        return _to_float64(values, field.name, origin) if is_compared else to_float64(values)
    if is_compared and value_type(values.type) != values.type:
        return values
    try:
        return values.cast(field.type)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise DataError(
            f"Column {field.name!r} is {values.type} in {origin}, and has a value that the table's "
            f"type, {field.type}, cannot hold ({error}). Give it one type, or leave it out."
        ) from None


def _to_float64(values: pa.Array, name: str, origin: str) -> pa.Array:
    if is_narrow_float(values.type):
        return as_written(values)
    floats = to_float64(values)
    if values.type != floats.type:
        for value in values.filter(pc.greater_equal(pc.abs(floats), float(EXACT_IN_FLOAT64))):
            raise DataError(
                f"Column {name!r} holds {value.as_py()} ({values.type}) in {origin}. Other files "
                "give it another type, in which values could be merged or split. Give it one type."
            )
    return floats


def range_names(array: pa.Array, note: Mapping[str, Any]) -> pa.Array:
    """Periods or intervals as pandas prints them."""
    import pandas as pd

    array = getattr(array, "storage", array)
    if "freq" in note:
        ordinals = array.fill_null(pd.NaT.value).to_numpy()
        values = pd.PeriodIndex.from_ordinals(ordinals, freq=note["freq"])
    else:
        left, right = (side.to_pandas() for side in array.flatten())
        values = pd.IntervalIndex.from_arrays(left, right, closed=note["closed"])
    codes, distinct = values.factorize()
    return pa.array(list(distinct.astype(str)), pa.string()).take(pa.array(codes, mask=codes < 0))
