"""From a batch of raw columns to the columns of a block, which the encoder then reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlinear.expressions.kinds import level_kind
from dlinear.expressions.times import in_zone, on_clock_of
from dlinear.expressions.tree import CHOICES, Column, column_uses, columns_of, compared_columns
from dlinear.sources.coder import MISSING, UNSEEN, Coder, KnownLevels
from dlinear.sources.levels import check_same_kind
from dlinear.sources.schema import Schema
from dlinear.sources.source import Source
from dlinear.sources.vectors import TagLists, is_list
from dlinear.stats.arrays import Codes
from dlinear.terms.computed import Computed
from dlinear.terms.encoding import fills, not_as_in_training
from dlinear.terms.terms import Product, Terms
from dlinear.terms.variables import POOL, Categorical, Named, Numeric, keys_of

_UNSEEN_KEY = "<unseen>"


@dataclass(frozen=True)
class Derivation:
    """with_response: whether the left side of a formula is computed too.
    takes_baseline: the combinations of categories in whose cells an unseen level counts as its
        variable's baseline.
    zones: the time zone of each raw column that had one in training.
    """

    terms: Terms
    missing: str
    with_response: bool = False
    takes_baseline: tuple[tuple[str, ...], ...] = ()
    zones: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def computed(self) -> list[Named]:
        """The expressions whose values the data does not hold as a column."""
        return [each for each in self._expressions if each.expression != Column(each.name)]

    @cached_property
    def products(self) -> dict[str, Product]:
        """The numeric columns to make. A variable that is a slope by level gets a copy among
        them, since its own column may have missing values."""
        terms = self.terms
        slopes = (slope for _, slope in terms.factors.values() if slope in terms.named)
        return terms.made_columns | {terms.without_gaps(n): ((n, 0),) for n in slopes if n}

    @cached_property
    def combined(self) -> list[Numeric]:
        """The variables that make further columns, alone or in products."""
        names = {name for product in self.products.values() for name, _ in product}
        return [v for name, v in self.terms.numeric_variables.items() if name in names]

    @cached_property
    def is_needed(self) -> bool:
        """False if every feature is a raw column as it stands."""
        return bool(self.computed) or any(len(f.variables) > 1 for f in self.terms.features)

    @cached_property
    def known_levels(self) -> dict[str, KnownLevels | None]:
        """For the variables that are pooled or are in cells, whose levels become `keys_of`."""
        terms = self.terms
        keyed = (feature for feature, _ in terms.factors.values() if terms.is_keyed(feature))
        variables = {v.name: v for feature in keyed for v in terms.categories(feature)}
        return {name: KnownLevels(v.levels) if v.levels else None for name, v in variables.items()}

    @cached_property
    def made_factors(self) -> dict[str, tuple[tuple[str, ...], bool]]:
        """The columns of codes to make: the variables of each, and whether it `is_keyed`."""
        terms = self.terms
        return {
            name: (tuple(each.name for each in terms.categories(feature)), terms.is_keyed(feature))
            for name, (feature, slope) in terms.factors.items()
            if slope is not None or terms.is_keyed(feature)
        }

    @cached_property
    def coded_columns(self) -> list[str]:
        """The raw columns that are levels or are compared, for a source's `as_codes`."""
        compared = compared_columns(each.expression for each in self._expressions)
        return list(dict.fromkeys([*self.terms.coded_columns, *compared]))

    def of(self, source: Source) -> Source:
        """The source with the block's columns. Refuses whatever its types show to be wrong."""
        if not self.is_needed:
            return source
        self.check_clocks(source.schema)
        needs = columns_of(each.expression for each in self._expressions)
        kinds = dict.fromkeys(map(type, self.terms.variables))
        users = [kind for kind in kinds if not kind.__module__.startswith("dlinear.")]
        return Computed(source, needs, self.coded_columns, self.start, users)

    def check_clocks(self, schema: Schema) -> None:
        for each in self.computed if schema.offsets else ():
            schema.check_clocks(each.expression, zoned=self.zones)

    def in_training_zones(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """With each timestamp in the zone that it had in training, where its hour was taken.
        Delta Lake, Iceberg and DuckDB give the same instants in a zone of their own."""
        for name, zone in self.zones.items():
            index = rows.schema.get_field_index(name)
            if index >= 0:
                convert = on_clock_of if name in self._instants else in_zone
                rows = rows.set_column(index, name, convert(rows[index], zone))
        return rows

    @cached_property
    def _instants(self) -> set[str]:
        """The columns that meet other times, and so need their zone even if they come without."""
        uses = (use for each in self.computed for use in column_uses(each.expression))
        return {name for function, name, _ in uses if function in (*CHOICES, "days_between")}

    def start(self) -> "Deriver":
        return Deriver(self)

    @property
    def _expressions(self) -> list[Named]:
        return self.terms.both_sides if self.with_response else self.terms.inputs


class Deriver:
    """Derives the batches of one piece."""

    def __init__(self, derivation: Derivation) -> None:
        self._derivation, self._terms = derivation, derivation.terms
        categories = {**self._terms.categorical_variables, **self._terms.sparse}
        self._keyers = {
            name: _Keyer(categories[name], known, derivation.missing)
            for name, known in derivation.known_levels.items()
        }

    def __call__(self, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        if not self._derivation.is_needed:
            return {}
        rows = self._derivation.in_training_zones(rows)
        made = {each.name: each.values(rows) for each in self._derivation.computed}
        own = {
            name: made[name] if name in made else rows.column(name) for name in self._terms.named
        }
        # Tags are pooled as one column of all the rows' tags.
        pooled = self._keyers.keys() & self._terms.sparse.keys()
        lists = {name: self._tags(name, own[name]) for name in pooled}
        coded = self._coded(own | {name: each.tags for name, each in lists.items()})
        coded |= {name: each.holding(coded[name]) for name, each in lists.items()}
        return made | self._numeric(own, rows) | coded

    def _tags(self, name: str, array: pa.Array) -> TagLists:
        if not is_list(array.type) and array.null_count < len(array):
            raise not_as_in_training(name, array.type, has_tags=True)
        return TagLists.of(array, fills(self._derivation.missing))

    def _numeric(self, own: Mapping[str, pa.Array], rows: pa.RecordBatch) -> dict[str, pa.Array]:
        """Bases, products and slopes."""
        with np.errstate(over="ignore", invalid="ignore"):
            parts = {v.name: v.design_columns(own[v.name], rows) for v in self._derivation.combined}
            return {
                name: pa.array(reduce(np.multiply, (parts[variable][k] for variable, k in product)))
                for name, product in self._derivation.products.items()
            }

    def _coded(self, own: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
        """Cells and pooled levels, and each slope's codes under the name of its factor."""
        codes = {name: keyer.codes(own[name]) for name, keyer in self._keyers.items()}
        cells: dict[tuple[str, ...], pa.Array] = {}
        made = {}
        for name, (names, is_keyed) in self._derivation.made_factors.items():
            if is_keyed:
                made[name] = cells[names] = cells.get(names) or self._cells(names, codes)
            else:
                made[name] = own[names[0]]
        return made

    def _cells(self, names: Sequence[str], codes: dict[str, Codes]) -> pa.DictionaryArray:
        """The combinations of levels, as a dictionary of their keys."""
        takes_baseline = names in self._derivation.takes_baseline
        cells, *others = (self._keyers[name].indices(codes[name], takes_baseline) for name in names)
        keys = self._keyers[names[0]].keys
        for name, indices in zip(names[1:], others, strict=True):
            own = self._keyers[name].keys
            pairs = pc.dictionary_encode(cells.astype(np.int64) * len(own) + indices)
            left, right = np.divmod(pairs.dictionary.to_numpy(), len(own))
            keys = pc.binary_join_element_wise(keys.take(left), own.take(right), ",")
            cells = pairs.indices.to_numpy()
        is_missing = np.any([codes[name] == MISSING for name in names], axis=0)
        return pa.DictionaryArray.from_arrays(pa.array(cells, mask=is_missing), keys, safe=False)


class _Keyer:
    """Codes one variable. `keys` has the key of each level, after one for unseen values."""

    def __init__(self, variable: Categorical, known: KnownLevels | None, missing: str) -> None:
        self._variable = variable
        self._coder = Coder(variable.name, known, missing_is_level=fills(missing))
        self._pool = known.codes.get(POOL) if known and variable.is_pooled else None
        self.keys = pa.array([_UNSEEN_KEY])

    def codes(self, values: pa.Array) -> Codes:
        if self._variable.is_pooled and not len(values):
            check_same_kind(self._variable.name, level_kind(values.type), self._variable.own_levels)
        codes = self._coder.codes(values)
        if self._pool is not None:
            codes[codes == UNSEEN] = self._pool
        if len(self._coder) >= len(self.keys):
            new = keys_of(self._coder.levels.values[len(self.keys) - 1 :])
            self.keys = pa.concat_arrays([self.keys, pa.array(new)])
        return codes

    def indices(self, codes: Codes, takes_baseline: bool) -> Codes:
        """The position of each code's key in `keys`."""
        stand_in = 1 + self._variable.baseline if takes_baseline else 0
        return np.where(codes < 0, np.int32(stand_in), codes + 1)
