"""What a model can say of each row's residual and influence, and the scorer that says it."""

from dataclasses import replace

from dlinear.errors import OptionError
from dlinear.model.combinations import is_unbounded, row_variances
from dlinear.model.model import Model
from dlinear.model.scoring.influence import HatMatrix, Influence
from dlinear.model.scoring.scorer import Scorer
from dlinear.runtime.journal import current_journal
from dlinear.stats.families import Bernoulli, Family, Gaussian


def with_residuals(model: Model, target: str, weight: str | None) -> Scorer:
    """The model's scorer, which also reads these columns and gives those of `Influence`."""
    scorer = model.scorer()
    if model.classes and not scorer.is_binary:
        raise OptionError(
            "`residuals` applies to two classes, and not to more. Fit one class against the rest, "
            "or take each class's probability from `predict_frame`."
        )
    if weight is not None and model.weight is None:
        raise OptionError("The model was fitted without weights, so leave `sample_weight` out.")
    distribution = model.distribution.build() if model.distribution else None
    family: Family = distribution or (Bernoulli(scorer.positive) if model.classes else Gaussian())
    if reason := _why_no_leverage(model):
        current_journal().note(f"There are only the columns prediction and residual: {reason}")
    hat = None if reason else _hat_matrix(model)
    targets = model.terms.all_columns if model.terms.response else [target]
    raw_columns = (*targets, *filter(None, [weight]))
    return replace(
        scorer,
        derivation=replace(scorer.derivation, with_response=True),
        encoding=replace(scorer.encoding, target=target, weight=weight, family=distribution),
        outputs=Influence(raw_columns, family, model.kind == "linear", hat),
    )


def _why_no_leverage(model: Model) -> str | None:
    fit, estimates = model.fit, model.estimates
    if model.effects:
        return "leverage needs the covariance of the absorbed effects, which is never formed."
    if model.parameters.get("balance") or model.parameters.get("prevalence"):
        return "under `balance` or `prevalence`, rows do not enter the fit as they stand."
    if fit.cov_type is None:
        reasons = [note for note in fit.notes if "no standard errors" in note]
        return " ".join(["leverage needs a covariance matrix.", *reasons])
    if estimates.omitted:
        return (
            "leverage needs the covariance of every term, which is not formed for so many levels."
        )
    is_multiple = (
        fit.cov_type in ("classical", "Bayesian") and estimates.covariance and _dispersion(model)
    )
    if not (estimates.unscaled or is_multiple):
        return "the model lacks the inverse of X'WX. If its file is of an earlier version, refit."
    return None


def _hat_matrix(model: Model) -> HatMatrix:
    dispersion, statistics = _dispersion(model), model.fit.statistics
    if model.classes:  # its degrees of freedom count weights, and not rows
        rank = ((statistics["aic"] or 0) - (statistics["deviance"] or 0)) / 2
    else:
        rank = model.fit.n_rows - (statistics["df_resid"] or 0)
    if unscaled := model.estimates.unscaled:
        # A term that lacks only a robust error still has its part in the leverages.
        variances = row_variances(model, unscaled, model.has_flag("separated")[0])
    else:
        assert model.estimates.covariance
        variances = row_variances(model, model.estimates.covariance, is_unbounded(model))
        variances = replace(variances, covariance=variances.covariance / dispersion)
    return HatMatrix(variances, dispersion, rank if model.fit.penalties else round(rank))


def _dispersion(model: Model) -> float:
    statistics = model.fit.statistics
    if model.kind == "linear":
        return float(statistics.get("residual_se") or 0) ** 2
    return float(statistics.get("dispersion", 1) or 0)
