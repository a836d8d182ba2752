"""From a solution on design columns to a model with named terms."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.fitting.inference import Uncertainty
from dlinear.fitting.options import Options
from dlinear.results.model import INTERCEPT, Classes, Feature, Fit, Flag, Model, Search, Term
from dlinear.results.rendering import json_number
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Bools, Floats

_FLAGGED: dict[Flag, str] = {
    "constant": "These terms are constant, and have a coefficient of zero: {}.",
    "dependent": (
        "These terms are linearly dependent, so the data does not determine their separate "
        "effects: {}. Their coefficients are the limit of ridge as its penalty goes to zero."
    ),
    "separated": (
        "These terms separate the classes, so no finite estimate exists: {}. The probabilities and "
        "the other terms are at their limits. Set alpha above 0 for finite coefficients."
    ),
}


@dataclass(frozen=True)
class Estimates:
    """coefficients, and each of flags: (design columns, predictors), in the data's own units.
    failure: why the fit did not converge; None if it did.
    """

    coefficients: Floats
    flags: Mapping[Flag, Bools]
    uncertainty: Uncertainty
    statistics: Mapping[str, float]
    solver: str
    n_iterations: int = 1
    failure: str | None = None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    classes: Classes | None = None
    scale: tuple[float, float] = (0.0, 1.0)


def describe(design: Design, penalised: bool) -> tuple[tuple[Feature, ...], list[str], list[int]]:
    """The features; and the name and design column of each term, the intercept first."""
    encoding = design.encoding
    described: dict[str, tuple[Feature, list[int]]] = {}
    for column, (name, mean) in enumerate(zip(encoding.numeric, design.means, strict=True), 1):
        described[name] = Feature(name=name, mean=mean), [column]
    start = 1 + len(encoding.numeric)
    references = design.references(penalised)
    for name, levels, reference in zip(
        encoding.categorical, design.levels, references, strict=True
    ):
        own = [start + position for position in range(len(levels)) if position != reference]
        described[name] = Feature(name=name, levels=levels, reference=reference), own
        start += len(levels)
    features = tuple(described[name][0] for name in design.features)
    names = [INTERCEPT, *(name for feature in features for name in feature.term_names)]
    return features, names, [0, *(c for name in design.features for c in described[name][1])]


def check_term_names(design: Design, options: Options) -> None:
    names = describe(design, penalised=True)[1]
    name, count = Counter(names if options.fit_intercept else names[1:]).most_common(1)[0]
    if count > 1:
        raise DataError(f"Two terms would both be named {name!r}. Rename that column or level.")


def assemble(
    design: Design, options: Options, estimates: Estimates, search: Search | None = None
) -> Model:
    features, names, columns = describe(design, options.alpha > 0)
    coefficients = estimates.coefficients[columns]
    flags = np.full(coefficients.shape, None)
    warnings = [estimates.failure] if estimates.failure else []
    for flag, cells in estimates.flags.items():
        flags[cells[columns]] = flag
        if flagged := [names[term] for term in np.flatnonzero(cells[columns].any(axis=1))]:
            warnings.append(_FLAGGED[flag].format(listing(flagged)))
    std_errors = np.full(coefficients.shape, None)
    if (known := estimates.uncertainty.std_errors) is not None:
        valid = np.isfinite(known[columns]) & ~flags.astype(bool)
        std_errors[valid] = known[columns][valid]
    rows = zip(names, coefficients.tolist(), std_errors.tolist(), flags.tolist(), strict=True)
    searched = {"alpha"} if options.cv else {"alphas", "cv"}
    return Model(
        target=design.target,
        weight=design.encoding.weight,
        fit_intercept=options.fit_intercept,
        missing=options.missing,
        unseen=options.unseen,
        classes=estimates.classes,
        fit=Fit(
            n_rows=design.n_rows,
            n_dropped=design.survey.n_dropped,
            n_passes=design.passes.count,
            n_iterations=estimates.n_iterations,
            converged=estimates.failure is None,
            solver=estimates.solver,
            alpha=options.alpha,
            cov_type=estimates.uncertainty.cov_type,
            statistics={name: json_number(value) for name, value in estimates.statistics.items()},
            scale=estimates.scale,
            warnings=(*warnings, *estimates.warnings),
            notes=(*estimates.uncertainty.notes, *estimates.notes),
        ),
        parameters=options.model_dump(mode="json", exclude=searched),
        features=features,
        terms=tuple(Term(name=n, coefficients=c, std_errors=e, flags=f) for n, c, e, f in rows),
        search=search,
    )
