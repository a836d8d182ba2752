"""Split, fit and evaluate: the steps that `dlinear fit` and a job have in common."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, model_validator

from dlinear.errors import OptionError
from dlinear.estimators.base import Estimator
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.measuring import with_segments
from dlinear.expressions.tree import Column
from dlinear.fitting.options import Checked
from dlinear.jobs.holdout import Holdout
from dlinear.sampling import draws
from dlinear.sources.source import Source
from dlinear.terms.computed import with_column


class SplitOptions(Checked):
    """random_state: None takes the estimator's."""

    test_size: float = Field(0.2, gt=0, lt=1)
    by: tuple[str, ...] = ()
    key: tuple[str, ...] = ()
    random_state: int | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if self.key and self.by:
            raise ValueError(
                "A split by `key` ignores strata, so `by` cannot be honoured. Give one"
            )
        return self


def check_target(estimator: Estimator, target: str | None) -> None:
    """Before any data is read: there must be a target, or a formula's left side, and not both."""
    outline = estimator.checked_options().outline
    response = outline.terms.target if outline else None
    if target is None and response is None:
        raise OptionError(
            "The option 'target' is required: give `target`, or a `formula` with a left side."
        )
    if target is not None and response is not None:
        raise OptionError(
            f"The formula's left side is the target, {response!r}. Leave out `target`."
        )


@dataclass(frozen=True)
class Pipeline:
    """The split comes first, so that only training rows are ever resampled."""

    estimator: Estimator
    train: Source
    test: Source | None
    target: str | None
    weight: str | None
    holdout: Holdout | None = None

    @classmethod
    def of(
        cls,
        estimator: Estimator,
        table: Source,
        target: str | None,
        weight: str | None,
        split: SplitOptions | Holdout | None,
    ) -> Self:
        if isinstance(split, Holdout):
            return cls(estimator, split.train, split.test, target, weight, split)
        if split is None:
            return cls(estimator, table, None, target, weight)
        options = estimator.checked_options()
        response = options.outline.terms.response if options.outline else None
        name = response.name if response else str(target)
        classes = [name] if options.classifies else []
        table = estimator.with_levels_as_written(table, name)
        if classes and response and response.expression != Column(name):
            table = with_column(table, name, response.expression)
        strata = draws.Strata(table, [*classes, *split.by])
        seed = options.random_state if split.random_state is None else split.random_state
        train, test = draws.split(strata, split.test_size, split.key, seed)
        return cls(estimator, train, test, target, weight)

    @property
    def warnings(self) -> list[str]:
        return self.holdout.warnings if self.holdout else []

    def check_segments(self, by: str | None) -> None:
        """Before the fit, so that no work is wasted."""
        if by is not None:
            with_segments(self.test or self.train, by)

    def fit(self) -> None:
        self.estimator.fit(self.train, self.target, self.weight)

    def evaluate(self, by: str | None = None) -> Evaluation[Any]:
        """On the test rows; without a split, on the training rows."""
        rows = self.test or self.train
        evaluation = self.estimator.evaluate(rows, self.target, self.weight, by=by)
        evaluation.title = "Held-out rows" if self.test else "Training rows"
        if self.holdout:
            evaluation.title, evaluation.cautions = self.holdout.title, self.warnings
            evaluation.footprint |= self.train.footprint
        return evaluation

    def evaluate_training(self) -> Evaluation[Any] | None:
        """For a report to show beside the test rows, if there are any."""
        if self.test is None:
            return None
        return self.estimator.evaluate(self.train, self.target, self.weight)

    def metrics(self, evaluation: Evaluation[Any]) -> dict[str, Any]:
        """For JSON."""
        overlap = {"n_overlapping": self.holdout.n_overlapping} if self.holdout else {}
        return evaluation.to_dict() | overlap
