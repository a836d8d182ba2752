"""Split, fit and evaluate: the steps that `dlinear fit` and a job have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from dlinear.errors import OptionError
from dlinear.estimators.base import Estimator
from dlinear.estimators.by_group.fitting import fit_by
from dlinear.estimators.by_group.models import GroupModels
from dlinear.estimators.by_group.results import GroupEvaluation, GroupSummary
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.segmenting import By, check_segments
from dlinear.expressions.tree import Column, learnt_calls
from dlinear.fitting.options import Checked, Options
from dlinear.jobs.holdout import Holdout
from dlinear.jobs.sections import one_or_several
from dlinear.sources.sampling import draws
from dlinear.sources.source import Source
from dlinear.terms.choice import effects_in
from dlinear.terms.computed import with_column

_Columns = Annotated[tuple[str, ...], BeforeValidator(one_or_several)]


class SplitOptions(Checked):
    """A random split into training and test rows. Without a seed, it takes the estimator's."""

    test_size: float = Field(0.2, gt=0, lt=1)
    by: _Columns = ()
    key: _Columns = ()
    random_state: int | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if self.key and self.by:
            raise ValueError(
                "A split by `key` ignores strata, so `by` cannot be honoured. Give one"
            )
        return self


def check_target(estimator: Estimator, target: str | None) -> None:
    """Before any data is read: there must be one target, given as such or by a formula."""
    outline = estimator._checked_options().outline
    response = outline.terms.target if outline else None
    if target is None and response is None:
        raise OptionError(
            "The option 'target' is required: give `target`, or a `formula` with a left side."
        )
    if response is not None and target not in (None, response):
        raise OptionError(
            f"The formula's left side is the target, {response!r}. Leave out `target`."
        )


def check_not_both(groups: Sequence[str], segments: By) -> None:
    if groups and segments is not None:
        raise OptionError(
            f"With a model for each group, the groups are the segments. Leave out {segments!r}."
        )


def _check_key(key: Sequence[str], options: Options, table: Source) -> None:
    """Refuse before the fit a split that would leave no test row with a prediction."""
    effects = effects_in(options.absorb, table.schema)
    effects += options.outline.absorbed if options.outline else ()
    held_out = [":".join(each) for each in effects if set(key) <= set(each)]
    if key and held_out and options.unseen != "reference":
        raise OptionError(
            f"A split by `key` holds out whole levels of the absorbed effect {held_out[0]!r}, so "
            "no test row could be scored. Split by another key, or by none."
        )


@dataclass
class Pipeline:
    """An estimator with its training and test rows. Only training rows are ever resampled.

    groups: the columns to fit by, if any.
    fitted: after `fit`, the estimator or the models of the groups.
    """

    estimator: Estimator
    train: Source
    test: Source | None
    target: str | None
    weight: str | None
    groups: Sequence[str] = ()
    holdout: Holdout | None = None
    fitted: Estimator | GroupModels = field(init=False)

    @classmethod
    def of(
        cls,
        estimator: Estimator,
        table: Source,
        target: str | None,
        weight: str | None,
        split: SplitOptions | Holdout | None,
        groups: Sequence[str] = (),
    ) -> Self:
        if isinstance(split, Holdout):
            return cls(estimator, split.train, split.test, target, weight, groups, split)
        if split is None:
            return cls(estimator, table, None, target, weight, groups)
        options = estimator._checked_options()
        _check_key(split.key, options, table)
        response = options.outline.terms.response if options.outline else None
        name = response.name if response else str(target)
        # Classes such as qcut's are learnt from the training rows, so they cannot choose those.
        is_learnt = response and any(learnt_calls(response.expression))
        classes = [name] if options.classifies and not is_learnt else []
        table = estimator._with_levels_as_written(table.as_written(levels=groups), name)
        if classes and response and response.expression != Column(name):
            table = with_column(table, name, response.expression)
        strata = draws.Strata(table, [*classes, *split.by])
        seed = options.random_state if split.random_state is None else split.random_state
        train, test = draws.split(strata, split.test_size, split.key, seed)
        return cls(estimator, train, test, target, weight, groups)

    @property
    def warnings(self) -> list[str]:
        return self.holdout.warnings if self.holdout else []

    def check_segments(self, by: By) -> None:
        """Refuse before the fit a column that the evaluation could not be segmented by."""
        check_not_both(self.groups, by)
        check_segments(self.test or self.train, by)

    def fit(self) -> None:
        data = self.train, self.target, self.weight
        if self.groups:
            self.fitted = fit_by(self.estimator, *data, by=self.groups)
        else:
            self.fitted = self.estimator.fit(*data)

    @property
    def converged(self) -> bool:
        """A group whose fit has not converged gets no model, and fails nothing else."""
        return isinstance(self.fitted, GroupModels) or self.fitted.converged_

    @property
    def fit_warnings(self) -> Sequence[str]:
        summary = self.fitted.summary()
        return summary.warnings if isinstance(summary, GroupSummary) else summary.model.fit.warnings

    def evaluate(self, by: By = None) -> Evaluation[Any] | GroupEvaluation:
        """On the test rows; without a split, on the training rows."""
        rows, segments = self.test or self.train, {} if by is None else {"by": by}
        evaluation = self.fitted.evaluate(rows, self.target, **segments)
        evaluation.title = "Held-out rows" if self.test else "Training rows"
        if self.holdout:
            evaluation.title, evaluation.cautions = self.holdout.title, self.warnings
            evaluation._footprint |= self.train.footprint
        return evaluation

    def evaluate_training(self) -> Any:
        """The evaluation that a report shows beside that of the test rows, if there are any.

        There is none with `reuse`, whose purpose is not to read all the training rows again.
        """
        if self.test is None or self.estimator.reuse is not None:
            return None
        return self.fitted.evaluate(self.train, self.target)

    def metrics(self, evaluation: Evaluation[Any] | GroupEvaluation) -> dict[str, Any]:
        """The evaluation as plain values for JSON, with any overlap of the test rows."""
        metrics = evaluation.to_dict()
        if self.holdout:
            metrics["n_overlapping"] = self.holdout.n_overlapping
            metrics["warnings"] = [*self.warnings, *metrics["warnings"]]
        return metrics
