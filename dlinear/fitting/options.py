"""The estimators' parameters, checked before any data is read."""

import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import chain
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dlinear.errors import OptionError
from dlinear.model.model import ModelKind
from dlinear.runtime.storage import redact
from dlinear.sources.schema import Schema
from dlinear.stats.families.distributions import family_named
from dlinear.stats.families.exponential import ExponentialFamily
from dlinear.terms.choice import Offsets, check_clusters, choose_terms, combinations_in
from dlinear.terms.encoding import Missing
from dlinear.terms.formula import Formula, outline_of
from dlinear.terms.penalty_factors import check_factor_names
from dlinear.terms.terms import Terms

FIRST_ORDER = ("lbfgs", "gradient_descent")
_LARGEST_FACTOR = 1e30  # far below where its products would overflow
THRESHOLD_RULES = ("auto", "prior", "f1", "youden")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _listed(alphas: Any) -> Any:
    """A float is one penalty, even 1.0. Only an integer is a count."""
    return (alphas,) if isinstance(_plain(alphas), float) else alphas


def _one_or_many(names: Any) -> Any:
    return (names,) if isinstance(names, str) else () if names is None else names


def _threshold(value: float | str) -> float | str:
    if value not in THRESHOLD_RULES and (isinstance(value, str) or not 0 <= value <= 1):
        raise ValueError(f"it must be a number from 0 to 1, or one of {THRESHOLD_RULES}")
    return value


_Label = Annotated[bool | int | float | str | None, BeforeValidator(_plain)]
_Threshold = Annotated[float | str, Field(union_mode="left_to_right"), AfterValidator(_threshold)]
_Folder = Annotated[
    str,
    BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path),
    Field(min_length=1),
    PlainSerializer(lambda url: redact(url)),  # it is saved with the model
]
_Names = Annotated[tuple[str, ...], BeforeValidator(_one_or_many)]
_Alpha = Annotated[float, Field(ge=0)]
_Alphas = Annotated[
    Annotated[int, Field(ge=1)] | Annotated[tuple[_Alpha, ...], Field(min_length=1)] | None,
    BeforeValidator(_listed),
]


class Checked(BaseModel):
    """Settings that name what is wrong with them."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A misspelt key is also a missing one, but the misspelling says more.
            first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            if isinstance(own := first.get("ctx", {}).get("error"), OptionError):
                raise own from None
            raise OptionError(_explain(first, cls.model_fields)) from None


class Options(Checked):
    """classifies: whether the target is a class. is_quadratic: whether the first pass's Gram
    matrices are all that a fit needs; if not, that pass also draws a sample."""

    kind: ClassVar[ModelKind]
    classifies: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = False

    formula: str | None = None
    features: tuple[str, ...] | None = None
    exclude: _Names = ()
    categorical: tuple[str, ...] = ()
    missing: Missing = "error"
    unseen: Literal["auto", "null", "error", "reference"] = "auto"
    alpha: _Alpha = 0.0
    l1_ratio: float = Field(0.0, ge=0, le=1)
    penalty_factor: dict[str, Annotated[_Alpha, Field(le=_LARGEST_FACTOR)]] | None = None
    standardize: bool = True
    fit_intercept: bool = Field(True, validate_default=True)
    solver: str = "auto"
    tol: float = Field(1e-8, gt=0)
    max_iter: int | None = Field(None, ge=1)
    random_state: int = Field(0, ge=0)
    cov_type: Literal["auto", "classical", "HC0", "HC1", "HC3"] = "auto"
    reuse: _Folder | None = None
    cluster: _Names = ()
    absorb: _Names = ()
    # Set for a cross-validated search, and then `alpha` is its result.
    alphas: _Alphas = None
    cv: int | None = Field(None, ge=2, le=1000)
    _wants_errors: bool = True

    @property
    def wants_errors(self) -> bool:
        return self._wants_errors

    def without_errors(self) -> Self:
        """For a fit of which only the predictions are wanted."""
        options = self.model_copy()
        options._wants_errors = False
        return options

    @property
    def outline(self) -> Formula | None:
        """The formula, as far as it can be known without the data's columns."""
        return None if self.formula is None else outline_of(self.formula)

    def errors(self, default: str = "classical") -> str:
        """`cov_type`, with `default` in place of "auto"; or "clustered"."""
        return "clustered" if self.cluster else self.cov_type.replace("auto", default)

    @property
    def absorbs(self) -> bool:
        return bool(self.absorb or (self.outline and self.outline.absorbed))

    @property
    def can_absorb(self) -> bool:
        return self.is_quadratic

    @property
    def id_columns(self) -> list[str]:
        """All that `cluster` and the absorbed effects may name. A name may hold any sign."""
        absorbed = self.outline.absorbed if self.outline else ()
        names = (*self.cluster, *self.absorb)
        parts = chain.from_iterable(map(combinations_in, names))
        return list(dict.fromkeys(chain(names, *parts, *absorbed)))

    @field_validator("fit_intercept")
    @classmethod
    def _follow_formula(cls, fit_intercept: bool, given: ValidationInfo) -> bool:
        """A formula's 0 takes the intercept away. This is also where its text is checked."""
        if (formula := given.data.get("formula")) is None:
            return fit_intercept
        if given.data.get("features") is not None:
            raise OptionError("Give either `formula` or `features`, but not both.")
        outline = outline_of(formula)
        is_all = not (outline.terms.features or outline.takes_others)
        if not fit_intercept and (outline.intercept or is_all):
            raise OptionError("The formula asks for an intercept, so leave `fit_intercept` on.")
        return fit_intercept and outline.intercept is not False

    @property
    def can_start_warm(self) -> bool:
        """Whether the fit is one run of Newton's method on rows that the first pass can weigh."""
        return not (self.is_quadratic or self.absorbs or self.cv or self.solver in FIRST_ORDER)

    @property
    def takes_one_pass(self) -> bool:
        """As far as the options tell: hard data may still need another."""
        is_direct = self.is_quadratic and self.solver in ("auto", "normal") and not self.absorbs
        learns = self.outline and self.outline.learns
        return is_direct and self.errors() == "classical" and not learns

    @property
    def distribution(self) -> ExponentialFamily | None:
        """The family whose range the target must be in, if it is a number."""
        return None

    @property
    def offsets(self) -> Offsets:
        return Offsets()

    @property
    def names_columns(self) -> bool:
        """Whether any option picks out columns by name."""
        chosen = self.formula, self.features, self.exclude, self.categorical, self.penalty_factor
        return any((*chosen, *self.offsets, *self.id_columns))

    def terms(self, schema: Schema, target: str | None, weight: str | None) -> Formula:
        """What is to be fitted to a table with these columns."""
        chosen = self.formula, self.features, self.exclude, self.categorical
        formula = choose_terms(
            schema, *chosen, target, weight, self.offsets, self.cluster, self.absorb
        )
        check_factor_names(self.penalty_factor or {}, formula.terms)
        if self.cov_type == "HC3" and len(formula.absorbed) > 1:
            raise OptionError(
                "cov_type='HC3' needs leverages, which are known beside one absorbed effect, and "
                "not more. Make the others categorical features, or use cov_type='HC1'."
            )
        return formula

    @model_validator(mode="after")
    def _check_exclude(self) -> Self:
        if self.exclude and self.features is not None:
            raise ValueError("Give either `features` or `exclude`, but not both")
        if self.exclude and self.outline and not self.outline.takes_others:
            raise ValueError(
                "`exclude` takes columns out of a formula's dot, and this one has none. Leave them "
                "out of the formula instead"
            )
        return self

    @model_validator(mode="after")
    def _check_penalty(self) -> Self:
        penalised = self.alpha or self.cv
        for name in ("l1_ratio", "penalty_factor"):
            if getattr(self, name) and not penalised:
                raise ValueError(
                    f"`{name}` does nothing without a penalty. Set `alpha`, or leave it out"
                )
        if self.l1_ratio and self.solver in (*FIRST_ORDER, "qr"):
            raise ValueError(
                f"solver={self.solver!r} cannot honour an L1 penalty. Use solver='auto', or "
                "l1_ratio=0"
            )
        if penalised and self.cov_type != "auto":
            raise ValueError(
                f"cov_type={self.cov_type!r} cannot be honoured: a penalised fit has no valid "
                "standard errors. Leave out cov_type, or the penalty"
            )
        return self

    @model_validator(mode="after")
    def _check_terms(self) -> Self:
        """Smooths, random effects and monotone terms."""
        terms = self.outline.terms if self.outline else Terms((), (), ())
        for feature in terms.features:
            by_reml = terms.has_estimated_strength(feature)
            is_lasso = self.l1_ratio and not (feature.direction and terms.is_plain(feature))
            for is_asked, other in (
                (by_reml and self.cv, "a search for alpha, since REML chooses its own penalty"),
                (by_reml and self.alpha, "`alpha`, since REML chooses its own penalty"),
                (by_reml and self.cluster, "`cluster`, since its errors are Bayesian"),
                (by_reml and self.cov_type != "auto", "`cov_type`, since its errors are Bayesian"),
                (is_lasso, "an L1 penalty"),
                (self.solver in FIRST_ORDER, f"solver={self.solver!r}"),
                (self.absorbs, "absorbed effects"),
            ):
                if is_asked and (by_reml or feature.direction):
                    raise ValueError(
                        f"{feature.name!r} cannot go with {other}. Leave one of them out"
                    )
        return self

    @model_validator(mode="after")
    def _check_cluster(self) -> Self:
        check_clusters([(name,) for name in self.cluster])
        if self.cluster and self.cov_type != "auto":
            raise ValueError(
                f"cov_type={self.cov_type!r} takes the rows to be independent, so it cannot go "
                "with `cluster`. Leave one of them out"
            )
        if self.cluster and self.alpha and not self.cv:
            raise ValueError(
                "`cluster` cannot be honoured: a penalised fit has no valid standard errors. Leave "
                "out `cluster`, or the penalty"
            )
        return self

    @model_validator(mode="after")
    def _check_absorb(self) -> Self:
        if not self.absorbs:
            return self
        if not self.can_absorb or self.alpha or self.cv:
            raise ValueError(
                "Effects can be absorbed only in a linear or a Poisson model with the log link, "
                "and without a penalty. Add them as categorical features instead"
            )
        if self.solver != "auto":
            raise ValueError(f"solver={self.solver!r} cannot absorb effects. Use solver='auto'")
        return self


class LinearOptions(Options):
    kind = "linear"
    is_quadratic = True

    solver: Literal["auto", "normal", "qr", "lbfgs", "gradient_descent"] = "auto"


class LogisticOptions(Options):
    kind = "logistic"
    classifies = True

    solver: Literal["auto", "newton", "lbfgs", "gradient_descent"] = "auto"
    positive: _Label = None
    balance: Literal["undersample", "oversample", "weights"] | None = None
    balance_ratio: float = Field(1.0, gt=0, le=1)
    prevalence: float | None = Field(None, gt=0, lt=1)
    threshold: _Threshold = "auto"

    @property
    def can_start_warm(self) -> bool:
        return super().can_start_warm and not self.balance

    @model_validator(mode="after")
    def _check_balance(self) -> Self:
        if self.balance is None and self.balance_ratio != 1:
            raise ValueError("balance_ratio needs a `balance` method. Choose one, or leave it out")
        if self.balance in ("oversample", "weights") and self.cov_type == "classical":
            raise ValueError(
                f"Classical standard errors are too small under balance={self.balance!r}. Use "
                "cov_type='auto'"
            )
        return self


class GlmOptions(Options):
    kind = "glm"

    solver: Literal["auto", "newton", "lbfgs", "gradient_descent"] = "auto"
    family: str = "poisson"
    link: str | None = None
    power: float | None = Field(None, gt=1, lt=2)
    theta: float | None = Field(None, gt=0)
    offset: str | None = None
    exposure: str | None = None

    @property
    def distribution(self) -> ExponentialFamily:
        """Where theta is to be estimated, it has its starting value."""
        return family_named(self.family, self.link, power=self.power, theta=self.theta)

    @property
    def offsets(self) -> Offsets:
        return Offsets(self.offset, self.exposure)

    @property
    def can_absorb(self) -> bool:
        return self.family in ("poisson", "quasipoisson") and self.link in (None, "log")

    @property
    def estimates_theta(self) -> bool:
        return self.theta is None and hasattr(self.distribution, "theta")

    @property
    def can_start_warm(self) -> bool:
        return super().can_start_warm and not self.estimates_theta

    @model_validator(mode="after")
    def _check_family(self) -> Self:
        link = self.distribution.link
        if self.exposure and not link.is_logarithmic:
            raise ValueError(
                f"`exposure` needs a link on a log scale, and not link={link.name!r}. Use the log "
                "link, or give it as a weight"
            )
        return self


def _explain(error: Any, known: Iterable[str]) -> str:
    cause = error["msg"].removeprefix("Value error, ")
    if not error["loc"]:
        return f"{cause}."
    name = error["loc"][0]
    if error["type"] == "extra_forbidden":
        near = get_close_matches(name, list(known), n=1)
        advice = f"Did you mean {near[0]!r}?" if near else f"There are {', '.join(known)}."
        return f"There is no option {name!r}. {advice}"
    if error["type"] == "missing":
        return f"The option {name!r} is required."
    cause = cause.replace("Input should", "it must").replace("a valid tuple", "a list")
    return f"{name}={error['input']!r:.80} is not valid: {cause}."
