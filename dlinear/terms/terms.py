"""How raw columns become a block, and what each coefficient is called.

A *variable* is a number or a category that a row gives. A *feature* is a product of variables, and
has one or more *terms*, each with a name and a coefficient. The *design columns* are those of a
block: the intercept, the numeric columns, and then every level of every column of codes. A design
column that is no term, such as a reference level, has a coefficient of zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Discriminator

from dlinear.expressions.tree import Column
from dlinear.sources.levels import Level, level_name
from dlinear.stats.arrays import Floats, Ints
from dlinear.terms.encoding import Encoding
from dlinear.terms.variables import Categorical, Numeric, Variable

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Feature:
    """variables: the names of those that it multiplies.
    rows: how many training rows each of its cells has. The cells are its variable's levels.
    references: the positions of the cells that have no term.
    """

    variables: tuple[str, ...]
    rows: tuple[int, ...] = ()
    references: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return ":".join(self.variables)


class Placement(NamedTuple):
    """Where each term lies, the intercept first.

    columns: (terms,), its design column.
    features: for each feature, its run of terms.
    """

    columns: Ints
    features: list[slice]
    n_columns: int


@dataclass(frozen=True)
class Terms:
    """columns: the raw columns that a prediction needs."""

    columns: tuple[str, ...]
    variables: tuple[Annotated[Variable, Discriminator("kind")], ...]
    features: tuple[Feature, ...]

    def __post_init__(self) -> None:
        for feature in self.features:
            if not feature.variables or not self.named.keys() >= set(feature.variables):
                raise ValueError(f"the feature {feature.name!r} is not a product of the variables")
            if not all(0 <= cell < self.n_cells(feature) for cell in feature.references):
                raise ValueError(f"a reference of {feature.name!r} is not one of its cells")

    @classmethod
    def of_columns(
        cls, names: Sequence[str], categorical: Sequence[str], declared: Sequence[str]
    ) -> Self:
        """Each column as a feature of its own, before any data is seen."""
        coded = set(categorical)
        variables = tuple(
            Categorical(name, Column(name), name in declared)
            if name in coded
            else Numeric(name, Column(name))
            for name in names
        )
        return cls(tuple(names), variables, tuple(Feature((name,)) for name in names))

    @cached_property
    def named(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    def numbers(self, feature: Feature) -> list[Numeric]:
        return [v for name in feature.variables if isinstance(v := self.named[name], Numeric)]

    def categories(self, feature: Feature) -> list[Categorical]:
        return [v for name in feature.variables if isinstance(v := self.named[name], Categorical)]

    def n_cells(self, feature: Feature) -> int:
        categories = self.categories(feature)
        return len(categories[0].levels) if categories else 1

    def cell_names(self, feature: Feature) -> list[str]:
        (variable,) = self.categories(feature)
        return [f"{variable.name}[{level_name(level)}]" for level in variable.levels]

    def names(self) -> list[str]:
        """Of the terms, the intercept first."""
        names = [INTERCEPT]
        for feature in self.features:
            if not self.categories(feature):
                names.append(feature.name)
                continue
            cells = self.cell_names(feature)
            names += [cells[cell] for cell in self.cells_with_terms(feature).tolist()]
        return names

    def cells_with_terms(self, feature: Feature) -> Ints:
        return np.delete(np.arange(self.n_cells(feature)), list(feature.references))

    def encoding(self, **roles: Any) -> Encoding:
        """How a block is made. `roles` are the members of `Encoding` that are not about terms."""
        numeric = [v for v in self.variables if isinstance(v, Numeric)]
        levels: dict[str, tuple[Level, ...]] = {
            v.name: v.levels for v in self.variables if isinstance(v, Categorical)
        }
        means = [v.mean for v in numeric]
        return Encoding(
            numeric=tuple(v.name for v in numeric),
            categorical=tuple(levels),
            levels=tuple(levels.values()) if all(levels.values()) else None,
            fill=None if None in means else np.array(means, dtype=float),
            **roles,
        )

    def placement(self, spare_level: bool = False) -> Placement:
        """The one mapping between terms and design columns.

        spare_level: whether each column of codes has one more level, for unseen values.
        """
        starts: dict[str, int] = {}
        end = 1
        for variable in sorted(self.variables, key=lambda v: isinstance(v, Categorical)):
            starts[variable.name] = end
            end += len(variable.levels) + spare_level if isinstance(variable, Categorical) else 1
        parts = [starts[f.name] + self.cells_with_terms(f) for f in self.features]
        edges = np.cumsum([1, *map(len, parts)]).tolist()
        return Placement(np.concatenate([[0], *parts]), list(map(slice, edges, edges[1:])), end)

    def on_design(self, coefficients: Floats, unseen: str, penalised: bool) -> Floats:
        """(terms, predictors) to (design columns, predictors)."""
        placement = self.placement(spare_level=unseen == "reference")
        design = np.zeros((placement.n_columns, coefficients.shape[1]))
        design[placement.columns] = coefficients
        # A penalty pulls every level towards zero, so zero is then what no evidence gives.
        if unseen == "reference" and not penalised:
            for feature, run in zip(self.features, placement.features, strict=True):
                if (categories := self.categories(feature)) and not feature.references:
                    first = placement.columns[run.start]
                    design[first + self.n_cells(feature)] = design[first + categories[0].baseline]
        return design
