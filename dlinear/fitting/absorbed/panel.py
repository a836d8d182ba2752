"""The rows and levels that a fit with absorbed effects uses, by fixest's rules."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from dlinear.errors import DataError
from dlinear.expressions.tree import Column
from dlinear.fitting.design import Design
from dlinear.model.packed import Effects
from dlinear.sources.levels import Level, in_order
from dlinear.stats.arrays import Codes, Floats, Ints
from dlinear.stats.blocks.block import Block
from dlinear.stats.effects.effect_sums import Equations
from dlinear.stats.effects.keys import numbered as numbered_keys
from dlinear.stats.effects.within import effect_sums_in, summarise_within
from dlinear.stats.summaries.merging import S, Summarisers
from dlinear.terms.found import numbered
from dlinear.terms.ids import levels_of
from dlinear.terms.terms import Feature, Terms
from dlinear.terms.variables import Categorical


@dataclass(frozen=True)
class Panel:
    """sums: of the rows that are left. n_singletons, n_all_zero: rows dropped for each reason."""

    design: Design
    sums: Equations
    n_singletons: int = 0
    n_all_zero: int = 0

    @classmethod
    def of(cls, design: Design, drops_all_zero: bool) -> Self:
        """A row alone in its level is fitted exactly, and a level of only zeros has no finite
        effect on a log scale. Dropping either can leave more, so this goes on until none is."""
        assert design.survey.effects
        panel = cls(design, design.survey.effects.total())
        while panel.n_rows:
            kept, n_left = panel.sums.without_singletons()
            effects, n_singletons = panel.sums.effects, panel.n_rows - n_left
            if drops_all_zero:
                has_positive = (each.totals[:, 0] > 0 for each in effects)
                kept = list(map(np.logical_and, kept, has_positive))
            if all(own.all() for own in kept):
                return panel
            if not all(own.any() for own in kept):
                break
            levels = [each.keys[own] for own, each in zip(kept, effects, strict=True)]
            summarise = partial(effect_sums_in, levels=levels)
            sums = design.rows.summarise("dropping singletons", panel.shift, summarise).total()
            n_all_zero = panel.n_all_zero + n_left - sums.n_rows
            panel = cls(design, sums, panel.n_singletons + n_singletons, n_all_zero)
        zeros = ", or is in one with only zero targets" if drops_all_zero else ""
        raise DataError(
            f"No rows are left: each is in the end alone in a level of an absorbed effect{zeros}. "
            "Absorb fewer or coarser effects."
        )

    @property
    def n_rows(self) -> int:
        return self.sums.n_rows

    @property
    def levels(self) -> list[Ints]:
        return [each.keys for each in self.sums.effects]

    @property
    def shift(self) -> Floats:
        """What every pass takes off the numeric columns."""
        return self.design.gram.mean[:-1]

    def summarise(self, purpose: str, summarise: Callable[[Block], S]) -> S:
        return self.design.rows.summarise(purpose, self.shift, summarise)

    def summarise_within(self, mixing: Floats, wanted: Summarisers) -> Mapping[str, Any]:
        """One pass for all that is wanted, and none for nothing."""
        if not wanted:
            return {}
        summarise = partial(summarise_within, levels=self.levels, mixing=mixing, summarisers=wanted)
        return self.summarise(", ".join(wanted), summarise).parts

    def nested_in(self, effect: int) -> Iterator[int]:
        """The other effects, each of whose levels meets just one level of this one."""
        for pair, table in self.sums.pair_tables.items():
            other = sum(pair) - effect
            if effect in pair and len(table.weights) == len(self.levels[other]):
                yield other

    def rank(self, nested: Collection[int] = ()) -> int:
        """The degrees of freedom that the effects take; those nested in a cluster, one in all.

        Each effect has its levels, less one for each component that it forms with an earlier one.
        That is exact for two effects, and never too few for more.
        """
        earlier, rank = list(nested), min(len(nested), 1)
        for f in (f for f in range(len(self.levels)) if f not in nested):
            shared = (self._n_components[min(f, g), max(f, g)] for g in earlier)
            rank += len(self.levels[f]) - max(shared, default=0)
            earlier.append(f)
        return rank

    def effects(self, values: Floats) -> Effects:
        """values: (levels of all the effects,), in the data's own units.

        A constant can move between effects. Here the first level of each connected component is
        zero, in every effect but the first.
        """
        terms, orders = self._listed()
        parts = np.split(values.copy(), np.cumsum(list(map(len, self.levels)))[:-1])
        for f, order in enumerate(orders[1:], 1):
            of_first, of_own = self.sums.pair_tables[0, f].components
            labels, firsts = np.unique(of_own[order], return_index=True)
            amounts = np.zeros(len(of_own))
            amounts[labels] = parts[f][order[firsts]]
            parts[f] -= amounts[of_own]
            parts[0] += amounts[of_first]
        means = [
            np.average(own, weights=each.weights)
            for own, each in zip(parts, self.sums.effects, strict=True)
        ]
        return Effects.of(terms, np.concatenate(list(map(np.take, parts, orders))), means)

    def notes(self) -> list[str]:
        notes, names = [], list(map(":".join, self.design.encoding.absorbed))
        for count, reason in [
            (self.n_singletons, "singletons, alone in a level"),
            (self.n_all_zero, "in a level with only zero targets"),
        ]:
            if count:
                notes.append(f"Rows dropped as {reason}: {count:,}. Those levels have no effect.")
        notes += [
            f"The effects {names[f]!r} and {names[g]!r} form {count:,} groups that no row "
            "connects. Their values can be compared or added up only within a group."
            for (f, g), count in self._n_components.items()
            if count > 1
        ]
        return notes

    @cached_property
    def _n_components(self) -> dict[tuple[int, int], int]:
        return {pair: table.n_components for pair, table in self.sums.pair_tables.items()}

    def _listed(self) -> tuple[Terms, list[Ints]]:
        """The effects as terms; and for each, its levels in the order of their cells."""
        variables: dict[str, Categorical] = {}
        features, orders = [], []
        for columns, sums in zip(self.design.encoding.absorbed, self.sums.effects, strict=True):
            positions, by_column = [], sums.parts if len(columns) > 1 else [sums.keys]
            for name, keys in zip(columns, by_column, strict=True):
                levels, own = self._in_order(name, keys)
                variables[name] = Categorical(name, Column(name), is_declared=True, levels=levels)
                positions.append(own)
            orders.append(order := np.lexsort(positions))
            cells = tuple(tuple(own[order].tolist()) for own in positions if len(columns) > 1)
            features.append(Feature(columns, cells))
        return Terms(tuple(variables), tuple(variables.values()), tuple(features)), orders

    def _in_order(self, column: str, keys: Ints) -> tuple[tuple[Level, ...], Codes]:
        """The column's levels, and each key's position among them."""
        (distinct, codes), labels = numbered_keys(keys), self.design.survey.labels[column]
        levels: Sequence[Level] = levels_of(distinct, labels)
        if not len(labels):
            return tuple(levels), codes
        listed = in_order(levels)
        return listed, np.fromiter(map(numbered(listed).__getitem__, levels), np.int32)[codes]
