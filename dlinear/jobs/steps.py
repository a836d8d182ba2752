"""The optional steps of a job. Each is a section of the job file, which checks and runs itself.

To add one, list it in `STEPS` and in the job file's outline, and its results in `RESULT_FILES` or
`RESULT_FOLDERS`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from dlinear.errors import DataError, OptionError, rewording
from dlinear.estimators.base import Estimator
from dlinear.estimators.by_group.models import GroupModels
from dlinear.estimators.cross_validation import check_folds, compare_on_folds
from dlinear.estimators.predictor import as_list
from dlinear.evaluation.segmenting import segment_of, with_segments
from dlinear.expressions.syntax import quoted_name
from dlinear.expressions.tree import Column, columns_of
from dlinear.fitting.options import Checked
from dlinear.jobs.drafts import Drafts
from dlinear.jobs.folder import CROSS_VALIDATION, DRIFT, PROFILE, PROFILE_REPORT, RESIDUALS, SCORES
from dlinear.jobs.pipeline import Pipeline, check_target
from dlinear.jobs.sections import InputSection, Text, Texts
from dlinear.model.combinations import DEFAULT_LEVEL, check_interval
from dlinear.model.model import Model
from dlinear.model.scoring.counts import NULLS, ROWS, nulls_in_words, report
from dlinear.profiling.result import profile
from dlinear.runtime.journal import current_journal
from dlinear.sources.levels import Level, canonical
from dlinear.sources.source import Source
from dlinear.terms.computed import with_column

if TYPE_CHECKING:
    from dlinear.jobs.job_file import Job


class Step(Checked):
    """Work after the fit, on the training rows, or on its own if it is an `InputSection`.

    needs_model: whether it is left out if the fit has not converged.
    """

    needs_model: ClassVar[bool] = True

    @property
    @abstractmethod
    def results(self) -> list[str]:
        """The names of what it writes in the job's folder."""

    def check(self, job: "Job") -> None:
        """Refuse what is wrong whatever the data."""

    def check_columns(self, job: "Job", rows: Source, features: Sequence[str]) -> None:
        """Refuse what the schema of its rows shows. features: the columns that a score needs."""

    def check_model(self, pipeline: Pipeline) -> None:
        """Refuse what only the fitted model shows, before any further pass is made."""

    @abstractmethod
    def run(self, job: "Job", pipeline: Pipeline, rows: Source, drafts: Drafts) -> None: ...


class ProfileSection(Step):
    needs_model = False  # it may show why the fit failed

    @property
    def results(self) -> list[str]:
        return [PROFILE, PROFILE_REPORT]

    def run(self, job: "Job", pipeline: Pipeline, rows: Source, drafts: Drafts) -> None:
        fitted = pipeline.fitted
        model = (fitted.example if isinstance(fitted, GroupModels) else fitted).model_
        name, response = model.target, model.terms.response
        target = response.expression if response else Column(name)
        rows = with_column(rows, name, target)
        # The columns that make the target are no features, and classes may be stored as numbers.
        extras = rows.schema.extras.union(columns_of([target]))
        dictionaries = rows.schema.dictionaries.union([name] if model.classes else [])
        rows.schema = replace(rows.schema, extras=extras, dictionaries=dictionaries)
        found = profile(rows, name, pipeline.weight)
        if len(found.classes) == 2:
            found.positive = _modelled_class(model, found.classes)
        if target != Column(name):
            found.formula = name + found.formula.removeprefix(quoted_name(name))
        drafts.write_result(PROFILE, found)
        drafts.save(PROFILE_REPORT, found.save_report)


class CrossValidateSection(Step):
    """Compares the job's model with other candidates, on folds of the training rows.

    key, random_state: by default, those of [split] and of the model.
    candidates: by name, the keys that each sets in place of [model]'s. As TOML has no null, its
        key `without` lists those that it leaves out.
    """

    cv: int = 5
    key: Texts | None = None
    random_state: int | None = None
    candidates: dict[str, dict[str, Any]] = Field({})

    @property
    def results(self) -> list[str]:
        return [CROSS_VALIDATION]

    def check(self, job: "Job") -> None:
        _require_one_model(job, "This section")
        check_folds(self.cv, self.key, self.random_state or 0)
        self._estimators(job)

    def check_columns(self, job: "Job", rows: Source, features: Sequence[str]) -> None:
        rows.schema.require(self.key or ())
        for name, estimator in self._estimators(job).items():
            with _candidate(name):
                options = estimator._checked_options()
                options.terms(rows.schema, job.data.target, job.data.sample_weight)

    def run(self, job: "Job", pipeline: Pipeline, rows: Source, drafts: Drafts) -> None:
        key = self.key or (job.split and job.split.key) or None
        seed = job.options.random_state if self.random_state is None else self.random_state
        keys, data = check_folds(self.cv, key, seed), (rows, pipeline.target, pipeline.weight)
        if job.options.features is None and job.options.formula is None:
            for name in filter(pipeline.estimator.model_.terms.columns.__contains__, keys):
                current_journal().log(
                    f"The key {name!r} is also one of the model's default features. If it should "
                    "not be, add it to `exclude` in [model]."
                )
        # The candidate "model" must be the job's own, whose fit knows nothing of the keys.
        estimators = self._estimators(job)
        tried = compare_on_folds(estimators, *data, self.cv, keys, seed, keys_are_features=True)
        drafts.write_result(CROSS_VALIDATION, tried)

    def _estimators(self, job: "Job") -> dict[str, Estimator]:
        estimators = {"model": job.estimator()}
        for name, own in self.candidates.items():
            with _candidate(name):
                if name == "model":
                    raise OptionError("That is the name of [model] itself. Choose another.")
                if "by" in own:
                    raise OptionError("It must be a single model. Leave out `by`.")
                changes = dict(own)
                without = changes.pop("without", [])
                if not isinstance(without, list) or any(k not in list(job.model) for k in without):
                    raise OptionError('`without` must list keys of [model], such as ["balance"].')
                kept = {key: value for key, value in job.model.items() if key not in without}
                estimators[name] = job.estimator(kept | changes)
                check_target(estimators[name], job.data.target)
        return estimators


class ResidualsSection(Step):
    keep: tuple[str, ...] = ()

    @property
    def results(self) -> list[str]:
        return [RESIDUALS]

    def check(self, job: "Job") -> None:
        _require_one_model(job, "This section")

    def check_columns(self, job: "Job", rows: Source, features: Sequence[str]) -> None:
        rows.schema.require(self.keep)

    def run(self, job: "Job", pipeline: Pipeline, rows: Source, drafts: Drafts) -> None:
        keep = as_list(self.keep)
        source, scorer = pipeline.estimator._diagnosed(rows, pipeline.target, keep, pipeline.weight)
        counts = drafts.write_rows(RESIDUALS, source, scorer, keep)
        current_journal().log(f"Found the residuals of {counts[ROWS]:,} training rows.")


class ScoreSection(InputSection, Step):
    """Writes a prediction for each of its rows.

    max_null: the greatest share of null scores. None allows any share but all of them.
    """

    keep: tuple[str, ...] = ()
    interval: str | None = None
    level: float = DEFAULT_LEVEL
    top: int | None = Field(None, ge=1, strict=True)
    max_null: float | None = Field(None, ge=0, le=1, strict=True)
    drift: bool = False
    drift_by: Text | None = None

    @property
    def results(self) -> list[str]:
        return [SCORES, DRIFT] if self.drift else [SCORES]

    def check(self, job: "Job") -> None:
        options = job.options
        check_interval(self.interval, self.level, job.model["kind"])
        if self.interval and (options.alpha or options.cv):
            raise OptionError("`interval` needs standard errors, which a penalised fit lacks.")
        if self.interval and options.absorbs:
            raise OptionError("`interval` needs a covariance, which absorbed effects lack.")
        if self.top and not options.classifies:
            raise OptionError("`top` applies to a model of classes.")
        if self.drift:
            _require_one_model(job, "`drift`")
        elif self.drift_by:
            raise OptionError("`drift_by` needs drift = true.")

    def check_columns(self, job: "Job", rows: Source, features: Sequence[str]) -> None:
        rows.schema.require([*features, *self.keep])
        if self.drift_by:
            with_segments(rows, [segment_of(self.drift_by, rows.schema)])

    def check_model(self, pipeline: Pipeline) -> None:
        """What `top` and `interval` allow depends on the number of classes."""
        with rewording(lambda message: f"[score] {message}"):
            pipeline.fitted._scorer(self.interval, self.level, self.top)

    def run(self, job: "Job", pipeline: Pipeline, rows: Source, drafts: Drafts) -> None:
        if self.drift:  # first, so that the log has it even if the scores are refused
            drafts.write_result(
                DRIFT, pipeline.estimator._drift(rows, pipeline.train, self.drift_by)
            )
        fitted, keep = pipeline.fitted, as_list(self.keep)
        scorer = fitted._scorer(self.interval, self.level, self.top)
        counts = drafts.write_rows(SCORES, fitted._open(rows, keep), scorer, keep)
        share = counts[NULLS] / counts[ROWS]
        if share == 1 if self.max_null is None else share > self.max_null:
            raise DataError(
                f"{nulls_in_words(counts)} That is more than `max_null` allows, so no result was "
                "replaced. Check the rows to score, or raise `max_null` in [score]."
            )
        report(counts)
        current_journal().log(f"Scored {counts[ROWS]:,} rows.")


def _modelled_class(model: Model, classes: Sequence[Level]) -> Level:
    """Which of a target's two values the model's predictions rise with."""
    if model.classes and model.classes.positive is not None:
        label = canonical(model.classes.labels[model.classes.positive])
        if label in classes:
            return label
    return classes[-1]


def _candidate(name: str) -> AbstractContextManager[None]:
    return rewording(lambda message: f"The candidate {name!r}: {message}")


def _require_one_model(job: "Job", subject: str) -> None:
    if job.groups:
        raise OptionError(
            f"{subject} needs a single model. Leave it out, or leave `by` out of [model]."
        )


# By section, in the order in which they run.
STEPS: dict[str, type[Step]] = {
    "profile": ProfileSection,
    "cross_validate": CrossValidateSection,
    "residuals": ResidualsSection,
    "score": ScoreSection,
}
