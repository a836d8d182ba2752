"""From a solution on design columns to a model with named terms."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from dlinear.errors import DataError
from dlinear.fitting.design import Design
from dlinear.fitting.inference import Uncertainty
from dlinear.fitting.search.search import SearchRecord
from dlinear.fitting.separating import Suspects
from dlinear.fitting.single_levels import without_columns
from dlinear.model.model import (
    Classes,
    Coefficients,
    Distribution,
    Fit,
    Flag,
    Model,
    Penalised,
)
from dlinear.model.packed import Covariance, Effects
from dlinear.model.rendering import json_number
from dlinear.sources.schema import listing
from dlinear.stats.arrays import Bools, Floats, Ints
from dlinear.terms.contrasts import unused_references
from dlinear.terms.gaps import gap_terms
from dlinear.terms.terms import Placement, Terms
from dlinear.version import __version__

_FLAGGED: dict[Flag, str] = {
    "constant": "These terms are constant, and have a coefficient of zero: {}.",
    "absorbed": (
        "The absorbed effects explain these terms, so the data says nothing about them: {}. They "
        "have a coefficient of zero."
    ),
    "dependent": (
        "These terms are linearly dependent, so the data does not determine their separate "
        "effects: {}. Their coefficients are the limit of ridge as its penalty goes to zero."
    ),
}
_SEPARATED = (
    "These terms separate the classes, so no finite estimate exists: {}. The probabilities and the "
    "other terms are at their limits."
)
_ARBITRARY = (
    "These terms are linearly dependent, so the data does not determine their separate effects: "
    "{}. Their coefficients are arbitrary. Set alpha above 0 to make them unique."
)
# Gaps often coincide, and that is no fault of the model. These are notes, and not warnings.
_OF_GAPS: dict[Flag, str] = {
    "dependent": (
        "The gaps behind these terms coincide, so they share one effect, and cannot be tested "
        "apart: {}."
    ),
    "absorbed": "The gaps behind these terms follow the absorbed effects, which explain them: {}.",
}
_BOUND = (
    "The constraint binds in {}. The terms at a bound have no tests, and the other errors take "
    "that bound as given."
)
_LEFT_OUT = "These columns have one level in training, and are left out: {}."
_UNUSED_REFERENCE = (
    "The `ref` of {} has no effect: the model needs a term for every level. To compare the levels "
    "with it, add what they share: the intercept, or the rest of the interaction."
)
_AT_AN_EDGE = (
    "These terms separate rows whose targets are all at the edge of their range, such as zero "
    "counts, so no finite estimate exists: {}. The means and the other terms are at their limits."
)


@dataclass(frozen=True)
class Estimates:
    """coefficients, and each of flags: (design columns, predictors), in the data's own units.
    failure: why the fit did not converge; None if it did.
    n_left_out: rows that were surveyed, and then dropped.
    undetermined: (design columns, 1), dependent terms whose coefficients follow no rule.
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
    distribution: Distribution | None = None
    scale: tuple[float, float] = (0.0, 1.0)
    effects: Effects | None = None
    n_left_out: int = 0
    undetermined: Bools | None = None
    penalties: Mapping[str, Penalised] = field(default_factory=dict)


def check_term_names(design: Design) -> None:
    terms = design.at(1.0).fitted_terms  # under a penalty, every level has a term
    if len(terms.features) == 1 and terms.sparse and not terms.features[0].rows:
        return  # the positions of a sparse vector, which may be millions
    names = terms.names()
    names = names if design.options.fit_intercept else names[1:]
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise DataError(f"Two terms would both be named {name!r}. Rename that column or level.")


def assemble(design: Design, estimates: Estimates, search: SearchRecord | None = None) -> Model:
    options, surveyed = design.options, design.fitted_terms
    terms, placement = without_columns(surveyed, design.left_out), surveyed.placement()
    runs = dict(zip((f.variables for f in surveyed.features), placement.features, strict=True))
    placement = placement._replace(features=[runs[f.variables] for f in terms.features])
    flags = _reported_flags(design, estimates, terms, placement)
    estimates = replace(estimates, coefficients=design.recoded(estimates.coefficients), flags=flags)
    coefficients = _on_terms(estimates, placement, _column_means(design))
    warnings, notes = _warnings_and_notes(design, estimates, terms, placement)
    if search:
        warnings += search.warnings
    searched = {"alpha"} if options.cv else {"alphas", "cv"}
    return Model(
        kind=options.kind,
        library_version=__version__,
        target=design.target,
        weight=design.encoding.weight,
        fit_intercept=options.fit_intercept and not estimates.effects,
        missing=options.missing,
        unseen=options.unseen,
        classes=estimates.classes,
        distribution=estimates.distribution,
        fit=Fit(
            n_rows=design.n_rows - estimates.n_left_out,
            n_dropped=design.survey.n_dropped + estimates.n_left_out,
            n_filled={k: n for k, n in design.n_filled.items() if k not in design.left_out},
            n_passes=design.passes.count,
            n_iterations=estimates.n_iterations,
            converged=estimates.failure is None,
            solver=estimates.solver,
            alpha=options.alpha,
            unpenalised=design.penalty.exempt,
            penalties=dict(estimates.penalties),
            cov_type=estimates.uncertainty.cov_type,
            df_tests=estimates.uncertainty.df,
            clusters=estimates.uncertainty.clusters,
            statistics={name: json_number(value) for name, value in estimates.statistics.items()},
            scale=estimates.scale,
            warnings=(*warnings, *estimates.warnings, *estimates.uncertainty.warnings),
            notes=(*notes, *estimates.uncertainty.notes, *estimates.notes),
        ),
        parameters=options.model_dump(mode="json", exclude=searched),
        terms=terms,
        column_types={name: str(design.passes.source.schema.types[name]) for name in terms.columns},
        estimates=coefficients,
        effects=estimates.effects,
        search=search.path if search else None,
    )


def _reported_flags(
    design: Design, estimates: Estimates, terms: Terms, placement: Placement
) -> dict[Flag, Bools]:
    flags = dict(estimates.flags)
    for feature in (each for each in terms.features if each.name in terms.sparse):
        if design.penalty.shrinks(feature):  # most columns of hashed words are empty
            flags["constant"] = flags["constant"].copy()
            flags["constant"][placement.spans[feature.name]] = False
    if estimates.undetermined is not None and estimates.undetermined.any():
        flags["dependent"] = flags["dependent"] | estimates.undetermined
    return flags


def _warnings_and_notes(
    design: Design, estimates: Estimates, terms: Terms, placement: Placement
) -> tuple[list[str], list[str]]:
    """About a failure to converge, and about the terms that are flagged or left out."""
    warnings = [estimates.failure] if estimates.failure else []
    notes = [_LEFT_OUT.format(listing(design.left_out))] if design.left_out else []
    messages = dict(_FLAGGED)
    if estimates.undetermined is not None and estimates.undetermined.any():
        messages["dependent"] = _ARBITRARY + design.absorbing_advice
    for flag, cells in estimates.flags.items():
        is_flagged = np.asarray(cells[placement.columns].any(axis=1))
        if not is_flagged.any():
            continue
        if flag == "separated":
            suspects = Suspects(design, cells)
            if estimates.failure:
                warnings[0] += suspects.likeliest()
            message = _SEPARATED if estimates.classes else _AT_AN_EDGE
            warnings.append(message.format(suspects) + suspects.advice())
        elif flag == "bound":
            runs = zip(terms.features, placement.features, strict=True)
            notes.append(_BOUND.format(listing(f.name for f, run in runs if is_flagged[run].any())))
        else:
            listed = listing(compress(terms.names(), is_flagged))
            # The intercept, which comes first, may be flagged along with the gaps.
            if flag in _OF_GAPS and gap_terms(terms)[1:][is_flagged[1:]].all():
                notes.append(_OF_GAPS[flag].format(listed))
            else:
                warnings.append(messages[flag].format(listed))
    if unused := unused_references(terms):
        warnings.append(_UNUSED_REFERENCE.format(listing(unused)))
    return warnings, notes


def _column_means(design: Design) -> Floats | None:
    """Of the design columns. None where the survey had no room to sum each level's slope."""
    gram = design.gram
    levels = [sums[:, 0] / gram.weight for sums in gram.products.by_level]
    if design.encoding.slopes and not levels:
        return None
    coded = (levels or design.level_shares)[: len(design.levels) - len(gram.sparse)]
    return np.concatenate([[1.0], gram.mean[:-1], *coded, gram.of_sparse.mean])


def _on_terms(estimates: Estimates, placement: Placement, means: Floats | None) -> Coefficients:
    columns, parts = placement.columns, None
    if means is not None:
        by_term = (estimates.coefficients.T * means)[:, columns]
        runs = placement.features
        parts = tuple(tuple([sum(x[run]) for run in runs]) for x in by_term.tolist())
    flags = {flag: cells[columns].T for flag, cells in estimates.flags.items()}
    uncertainty, std_errors = estimates.uncertainty, None
    if uncertainty.std_errors is not None:
        known = uncertainty.std_errors[columns].T
        is_valid = np.isfinite(known)
        for cells in flags.values():
            is_valid &= ~cells
        std_errors = np.where(is_valid, known, np.array(None)).tolist()
    omitted, covered = [], columns
    if uncertainty.columns is not None:
        is_covered = np.isin(columns, uncertainty.columns)
        for index, run in enumerate(placement.features):
            if not is_covered[run].all():
                is_covered[run] = False
                omitted.append(index)
        covered = columns[is_covered]
    return Coefficients(
        values=estimates.coefficients[columns].T.tolist(),
        std_errors=std_errors,
        flags={flag: _places(cells) for flag, cells in flags.items() if cells.any()},
        covariance=_covariance(uncertainty.centred, uncertainty, covered),
        unscaled=_covariance(uncertainty.unscaled, uncertainty, covered),
        omitted=tuple(omitted),
        means=parts,
    )


def _places(cells: Bools) -> tuple[tuple[int, int], ...]:
    return tuple((predictor, term) for predictor, term in np.argwhere(cells).tolist())


def _covariance(
    centred: Floats | None, uncertainty: Uncertainty, columns: Ints
) -> Covariance | None:
    if centred is None or uncertainty.centre is None:
        return None
    places = columns if uncertainty.columns is None else uncertainty.columns.searchsorted(columns)
    # Of three or more classes the first is the reference, and has no estimates.
    n_predictors = centred.shape[1]
    predictors = np.arange(n_predictors > 1, n_predictors)
    kept = (places * n_predictors + predictors[:, None]).ravel()
    square = centred.reshape(len(centred) * n_predictors, -1)
    return Covariance.of(square[np.ix_(kept, kept)], uncertainty.centre[columns])
