"""The one pass of a profile. Every column becomes floats, with NaN for what is missing: a time is
its count of units, a text is its hash, and a list is its length."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.expressions.evaluation import evaluate
from dlinear.expressions.kinds import EXACT_IN_FLOAT64, Kind, level_kind, to_float64, value_type
from dlinear.expressions.texts import UUID_TYPE, normalised_bytes
from dlinear.expressions.times import parse_texts, ticks, unit_of
from dlinear.expressions.tree import Call, Column
from dlinear.runtime.pieces import Read
from dlinear.sources.coder import Coder
from dlinear.sources.levels import Level, in_order, text_buffers
from dlinear.sources.vectors import has_infinity, holds_vectors, sizes_of
from dlinear.stats.arrays import Floats, floats
from dlinear.stats.blocks.compiled import on_first_use
from dlinear.stats.draws import scramble
from dlinear.stats.summaries.columns import (
    N_PARTS,
    TARGET,
    Addends,
    Cardinality,
    Extent,
    TargetSpread,
    ValueBins,
)
from dlinear.terms.encoder import Encoder
from dlinear.terms.encoding import Encoding
from dlinear.terms.joining import joined, short_runs
from dlinear.terms.limits import check_class_count

_effect_kernels = on_first_use("dlinear.stats.effects.kernels")

_FEWEST_BINS, _NUMBER_BINS, _TEXT_BINS = 2**6, 2**10, 2**15
# The most sums for all the columns of one kind: 64 MB. Many columns or classes get fewer bins.
_MOST_SUMS = 2**23
_BUCKETS, _FEWEST_BUCKETS, _MOST_BUCKETS_IN_ALL = 2**13, 2**11, 2**23
LABEL_BYTES = 48
_N_SAMPLED = 64
DATED_PARTS = ("year", "month", "weekday", "hour")
_BITS_OF_ONE = np.float64(1).view(np.uint64)


class Subject(NamedTuple):
    """A column to summarise, or a part of its dates, such as "month"."""

    name: str
    kind: Kind
    part: str = ""


@dataclass(frozen=True)
class TextSample:
    """Some of a column's distinct texts, which do not depend on the order of its rows.

    drawn: those with the least hashes, each after its hash.
    ends: the first and the last in sorted order. Among numbers, a placeholder such as "?" is one.
    """

    drawn: tuple[tuple[float, str], ...] = ()
    ends: tuple[str, ...] = ()

    @classmethod
    def of(cls, drawn: Iterable[tuple[float, str]], ends: Sequence[str]) -> Self:
        least = tuple(sorted(set(drawn))[:_N_SAMPLED])
        return cls(least, (min(ends), max(ends)) if ends else ())

    @property
    def texts(self) -> list[str]:
        return sorted({*self.ends, *(text for _, text in self.drawn)})


@dataclass(frozen=True)
class ColumnSums:
    """labels: for text whose bins are exact, the first bytes of each key's text.
    gaps: the sum of the hashes of the rows without a finite value, which identifies those rows.
    n_spaces: in all the rows of text.
    is_mixed: whether some rows held another kind of value, as a Dask DataFrame's may.
    """

    bins: ValueBins
    cardinality: Cardinality
    extent: Extent
    labels: np.ndarray | None
    gaps: int
    n_spaces: int
    is_mixed: bool
    sample: TextSample

    def merge(self, other: Self) -> Self:
        bins, labels = self.bins.merge(other.bins), None
        if bins.is_exact and self.labels is not None and other.labels is not None:
            labels = np.empty(len(bins.keys), np.result_type(self.labels, other.labels))
            for each in (self, other):
                labels[np.searchsorted(bins.keys, each.bins.keys)] = each.labels
        return type(self)(
            bins,
            self.cardinality.merge(other.cardinality),
            self.extent.merge(other.extent),
            labels,
            (self.gaps + other.gaps) % 2**64,
            self.n_spaces + other.n_spaces,
            self.is_mixed or other.is_mixed,
            TextSample.of(
                self.sample.drawn + other.sample.drawn, self.sample.ends + other.sample.ends
            ),
        )


@dataclass(frozen=True)
class TableSums:
    """columns: one for each subject.
    n_rows, weight: of the rows that have a weight above zero. The others are skipped.
    classes: those of a target that is not numbers, in the order of their channels.
    patterns: the distinct rows, without their target and then with it.
    """

    columns: tuple[ColumnSums, ...]
    n_rows: int
    n_unlabelled: int
    weight: float
    classes: tuple[Level, ...]
    spread: TargetSpread
    patterns: tuple[Cardinality, ...]
    target: str

    def merge(self, other: Self) -> Self:
        classes = in_order({*self.classes, *other.classes})
        check_class_count(self.target, classes)
        return type(self)(
            tuple(map(ColumnSums.merge, self._with_classes(classes), other._with_classes(classes))),
            self.n_rows + other.n_rows,
            self.n_unlabelled + other.n_unlabelled,
            self.weight + other.weight,
            classes,
            self.spread.merge(other.spread),
            tuple(map(Cardinality.merge, self.patterns, other.patterns)),
            self.target,
        )

    def _with_classes(self, classes: tuple[Level, ...]) -> Sequence[ColumnSums]:
        """The columns with a channel for each of these classes, which include its own."""
        if classes == self.classes:
            return self.columns
        places = np.array(list(map(classes.index, self.classes)), np.int64)
        return [replace(x, bins=x.bins.with_classes(places, len(classes))) for x in self.columns]


@dataclass(frozen=True)
class Profiled:
    """What was found in one row or more. sums: None if none of them has a weight."""

    sums: TableSums | None

    def merge(self, other: Self) -> Self:
        if self.sums is None or other.sums is None:
            return other if self.sums is None else self
        return type(self)(self.sums.merge(other.sums))


def date_parts_of_text(sums: ColumnSums) -> dict[str, ColumnSums]:
    """For text whose levels are all ISO 8601 dates: the sums by year and so on. Otherwise none."""
    labels = [] if sums.labels is None else sums.labels.tolist()
    if not labels or not all(label[:1].isdigit() and label.isascii() for label in labels):
        return {}
    texts = pa.array(labels, pa.string())
    if parse_texts(texts).field("clock").null_count:
        return {}
    parts = {}
    for part in DATED_PARTS:
        values = _part(part, "texts", pa.record_batch({"texts": texts})).numbers
        bins, extent = sums.bins.relabelled(values), Extent.of(values, np.ones(len(values)))
        parts[part] = replace(sums, bins=bins, extent=extent, labels=None)
    return parts


class _Values(NamedTuple):
    """bits: what tells the values apart, if the floats cannot.
    texts, hashes: a dictionary that has the batch's texts, and the float of each.
    """

    numbers: Floats
    bits: np.ndarray | None = None
    texts: pa.Array | None = None
    hashes: Floats | None = None
    n_spaces: int = 0
    is_mixed: bool = False


@dataclass(frozen=True)
class ProfileReader:
    """Summarises one piece. `encoding` names the target and the weights, and every subject."""

    subjects: tuple[Subject, ...]
    encoding: Encoding

    def __call__(self, read: Read, piece: int) -> Profiled | None:
        weights = replace(self.encoding, numeric=(), categorical=(), target=None, classify=False)
        encoder, batch_rows = Encoder(weights, piece), self.encoding.block_rows
        total: TableSums | None = None
        n_rows = 0
        for batch in map(joined, short_runs(read(batch_rows), batch_rows)):
            n_rows += len(batch.rows)
            block, kept, *_ = encoder.encode(batch)
            if len(block):
                rows = batch.rows if kept is None else batch.rows.take(kept)
                sums = self._summarise(rows, floats(block.weight), block.row_id, total)
                total = total.merge(sums) if total else sums
        return Profiled(total) if n_rows else None

    def _summarise(
        self, rows: pa.RecordBatch, weight: Floats, row_id: np.ndarray, before: TableSums | None
    ) -> TableSums:
        n_buckets = _MOST_BUCKETS_IN_ALL // max(len(self.subjects), 1)
        n_buckets = min(max(n_buckets, _FEWEST_BUCKETS), _BUCKETS)
        columns, hashes = [], np.zeros(len(rows), np.uint64)
        for subject in self.subjects:
            values = _values_of(subject, rows)
            bits = values.numbers.view(np.uint64) if values.bits is None else values.bits
            cardinality = Cardinality.of(values.numbers, bits, n_buckets, hashes)
            columns.append((values, cardinality, Extent.of(values.numbers, weight)))

        y, classes = self._target(rows)
        is_labelled = np.isfinite(y)
        y, labelled = np.where(is_labelled, y, 0.0), weight * is_labelled
        # The rows are halved twice: by their content, which keeps copies together, and by place.
        hashes = scramble(hashes)
        parts = (2 * (hashes >> 63) + (scramble(row_id) >> 63)).astype(np.int32)
        channels = (TARGET + y * bool(classes)).astype(np.int32)
        amounts = labelled if classes else labelled * y
        addends = Addends(parts, channels, labelled, amounts, TARGET + max(len(classes), 1))

        most, sums = self._most_bins(addends.n_channels), []
        for index, (values, cardinality, extent) in enumerate(columns):
            shift = before.columns[index].bins.shift if before else 0
            bins = ValueBins.of(values.numbers, addends, most[self.subjects[index].kind], shift)
            gaps = int(hashes @ ~np.isfinite(values.numbers)) if bins.sums[0].any() else 0
            details = _labels(values, bins), gaps, values.n_spaces, values.is_mixed
            sums.append(ColumnSums(bins, cardinality, extent, *details, _sample(values)))
        targets = np.array([*map(_class_hash, classes), 0], np.uint64)
        targets = targets[y.astype(int)] if classes else (y + 0.0).view(np.uint64)
        return TableSums(
            tuple(sums),
            len(rows),
            int((~is_labelled).sum()),
            float(weight.sum()),
            classes,
            TargetSpread.of(y, labelled * (not classes)),
            tuple(Cardinality.of_hashes(each, 8 * _BUCKETS) for each in (hashes, hashes + targets)),
            self.encoding.target or "",
        )

    def _target(self, rows: pa.RecordBatch) -> tuple[Floats, tuple[Level, ...]]:
        """Its numbers, or its places among the classes. NaN where it is missing."""
        if (name := self.encoding.target) is None:
            return np.zeros(len(rows)), ()
        if not self.encoding.classify:
            return _numbers(rows.column(name)).numbers, ()
        coder = Coder(name, None)
        codes, classes = coder.codes(rows.column(name)), in_order(coder.levels)
        check_class_count(name, classes)
        return np.array([*map(classes.index, coder.levels), np.nan])[codes], classes

    def _most_bins(self, n_channels: int) -> Mapping[Kind, int]:
        n_texts = sum(subject.kind is Kind.TEXT for subject in self.subjects)

        def most(n_columns: int, limit: int) -> int:
            share = _MOST_SUMS // (max(n_columns, 1) * N_PARTS * n_channels)
            return min(max(share, _FEWEST_BINS), limit)

        others = most(len(self.subjects) - n_texts, _NUMBER_BINS)
        return dict.fromkeys(Kind, others) | {Kind.TEXT: most(n_texts, _TEXT_BINS)}


def _class_hash(label: Level) -> int:
    return crc32(repr(label).encode())


def _values_of(subject: Subject, rows: pa.RecordBatch) -> _Values:
    array = rows.column(subject.name)
    kind = level_kind(array.type)
    if kind is Kind.EMPTY or kind is not subject.kind:
        return _Values(np.full(len(array), np.nan), is_mixed=array.null_count < len(array))
    if subject.part:
        return _part(subject.part, subject.name, rows)
    if kind is Kind.TEXT:
        return _texts(array)
    if kind is Kind.NESTED:
        return _lengths(array)
    if kind is Kind.TIME:
        array = array.cast(value_type(array.type))
        return _Values(_with_gaps(ticks(array) * float(unit_of(array.type)), array))
    return _numbers(array)


def _part(function: str, name: str, rows: pa.RecordBatch) -> _Values:
    return _numbers(evaluate(Call(function, (Column(name),)), rows))


def _lengths(array: pa.Array) -> _Values:
    """Of vectors or lists. A vector that holds an infinity counts as infinitely long."""
    lengths = sizes_of(array).astype(float)
    if holds_vectors(array.type):
        lengths[has_infinity(array)] = np.inf
    return _Values(_with_gaps(lengths, array))


def _with_gaps(numbers: Floats, array: pa.Array) -> Floats:
    return np.where(array.is_null().to_numpy(zero_copy_only=False), np.nan, numbers)


def _numbers(array: pa.Array) -> _Values:
    array = array.cast(value_type(array.type))
    numbers = floats(to_float64(array).to_numpy(zero_copy_only=False))
    if pa.types.is_integer(array.type) and (is_long := np.abs(numbers) >= EXACT_IN_FLOAT64).any():
        integers = array.fill_null(0).to_numpy().view(np.uint64)
        return _Values(numbers, np.where(is_long, integers, numbers.view(np.uint64)))
    return _Values(numbers)


def _texts(array: pa.Array) -> _Values:
    """Each text becomes a float from 1 to 2, whose 52 bits are those of its hash."""
    is_uuid = array.type == UUID_TYPE
    coded = pc.dictionary_encode(array.storage if is_uuid else array)
    if len(coded.dictionary) > len(coded):  # it is that of a whole row group
        used = pc.dictionary_encode(coded.indices)
        coded = pa.DictionaryArray.from_arrays(used.indices, coded.dictionary.take(used.dictionary))
    texts = normalised_bytes(coded.dictionary)
    offsets, text = text_buffers(texts)
    digests = np.empty(len(texts), np.int64)
    _effect_kernels().hash_texts(offsets, text, digests)
    hashes = _with_gaps((scramble(digests) >> 12 | _BITS_OF_ONE).view(np.float64), texts)
    spaces = pc.count_substring(texts, " ").fill_null(0).to_numpy()
    indices = coded.indices.cast(pa.int64()).fill_null(len(texts)).to_numpy()
    n_spaces = int(np.append(spaces, 0)[indices].sum()) if spaces.any() else 0
    return _Values(np.append(hashes, np.nan)[indices], None, texts, hashes, n_spaces)


def _labels(values: _Values, bins: ValueBins) -> np.ndarray | None:
    if not len(bins.keys):
        return np.empty(0, "S1")
    if values.texts is None or values.hashes is None or not bins.is_exact:
        return None
    places = pc.index_in(bins.keys, pa.array(values.hashes.view(np.int64)))
    return np.array(pc.binary_slice(values.texts.take(places), 0, LABEL_BYTES).to_pylist())


def _sample(values: _Values) -> TextSample:
    texts, hashes = values.texts, values.hashes
    if texts is None or hashes is None or texts.null_count == len(texts):
        return TextSample()
    n = min(_N_SAMPLED, len(texts) - texts.null_count)
    least = np.argpartition(hashes, n - 1)[:n]  # nulls come last
    found = [*texts.take(least).to_pylist(), *pc.min_max(texts).as_py().values()]
    *drawn, first, last = (text[:LABEL_BYTES].decode(errors="replace") for text in found)
    return TextSample.of(zip(hashes[least].tolist(), drawn, strict=True), (first, last))
