"""Split, fit and evaluate: the steps that `dlinear fit` and a job have in common."""

from dataclasses import dataclass
from typing import Any, Self

from pydantic import Field, model_validator

from dlinear.estimators.base import Estimator
from dlinear.fitting.options import Checked, LogisticOptions
from dlinear.results.evaluation import Evaluation
from dlinear.sampling import draws
from dlinear.sources.source import Source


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


@dataclass(frozen=True)
class Pipeline:
    """The split comes first, so that only training rows are ever resampled."""

    estimator: Estimator
    train: Source
    test: Source | None
    target: str
    weight: str | None

    @classmethod
    def of(
        cls,
        estimator: Estimator,
        table: Source,
        target: str,
        weight: str | None,
        split: SplitOptions | None,
    ) -> Self:
        if split is None:
            return cls(estimator, table, None, target, weight)
        options = estimator.checked_options()
        classes = [target] if isinstance(options, LogisticOptions) else []
        table = estimator.with_levels_as_written(table, target)
        strata = draws.Strata(table, [*classes, *split.by])
        seed = options.random_state if split.random_state is None else split.random_state
        train, test = draws.split(strata, split.test_size, split.key, seed)
        return cls(estimator, train, test, target, weight)

    def fit(self) -> None:
        self.estimator.fit(self.train, self.target, self.weight)

    def evaluate(self) -> Evaluation[Any]:
        """On the test rows; without a split, on the training rows."""
        evaluation = self.estimator.evaluate(self.test or self.train, self.target, self.weight)
        evaluation.title = "Held-out rows" if self.test else "Training rows"
        return evaluation
