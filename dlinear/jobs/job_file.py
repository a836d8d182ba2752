"""The job file: TOML, checked in full before any work starts."""

import os
import tomllib
from collections.abc import Container, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from pydantic import Field

from dlinear.errors import OptionError, literal, respell, rewording, split_settings
from dlinear.estimators.base import Estimator
from dlinear.estimators.by_group.fitting import check_by
from dlinear.estimators.loading import make_estimator
from dlinear.estimators.predictor import as_list
from dlinear.fitting.options import Checked, Options
from dlinear.jobs.folder import USUAL_RESULTS, JobFolder
from dlinear.jobs.pipeline import SplitOptions, check_not_both, check_target
from dlinear.jobs.sections import (
    CsvOptions,
    DataSection,
    EvaluateSection,
    InputSection,
    TestSection,
    Text,
)
from dlinear.jobs.steps import STEPS, Step
from dlinear.runtime.storage import Path, StorageOptions, redact
from dlinear.sources.parquet.filters import parse_where

_Table = dict[str, Any]
_Section = TypeVar("_Section", bound=InputSection)


class _Outline(Checked):
    """The top level of the file, before its sections are checked."""

    output: Text
    data: _Table
    model: _Table
    split: _Table | None = None
    test: _Table | None = None
    evaluate: _Table = Field({})
    profile: _Table | None = None
    cross_validate: _Table | None = None
    residuals: _Table | None = None
    score: _Table | None = None
    storage_options: _Table = Field({}, repr=False)


@dataclass(frozen=True, repr=False)
class Job:
    """A job file that has passed every check that needs no data.

    steps: the optional steps that it has, by section.
    document, base: the file's content and its folder, from which a worker makes the same job.
    """

    folder: JobFolder
    data: DataSection
    split: SplitOptions | None
    test: TestSection | None
    model: Mapping[str, Any]
    evaluate: EvaluateSection
    steps: Mapping[str, Step]
    document: Mapping[str, Any]
    base: str

    @classmethod
    def of(cls, document: Mapping[str, Any], base: str) -> Self:
        # This comes first, since the other checks would quote the value, and so a credential.
        if not all(isinstance(each, dict) for each in _storage_options(document).values()):
            raise OptionError("storage_options must be a table, such as { anon = true }.")
        outline = _Outline.of(document)
        data = _input(DataSection, "data", outline, base)
        with _section("split"):
            split = None if outline.split is None else SplitOptions.of(outline.split)
        with _section("evaluate"):
            evaluate = EvaluateSection.of(outline.evaluate)
        steps = {name: _step(name, outline, base) for name in STEPS if name in document}
        test = None if outline.test is None else _test(outline, base)
        folder = JobFolder(_absolute(outline.output, base), outline.storage_options)
        job = cls(folder, data, split, test, outline.model, evaluate, steps, document, base)
        with _section("model"):
            estimator = job.estimator()
            if "by" in job.model:
                check_by(estimator, job.model["by"])
        with _section("evaluate"):
            check_not_both(job.groups, evaluate.by)
        with _section("data"):
            check_target(estimator, data.target)
        for name, step in steps.items():
            with _section(name):
                step.check(job)
        return job

    @property
    def inputs(self) -> list[InputSection]:
        sections = self.data, self.test, *self.steps.values()
        return [each for each in sections if isinstance(each, InputSection)]

    @property
    def results(self) -> list[str]:
        """The names of what it writes in its folder."""
        return [*USUAL_RESULTS, *(name for step in self.steps.values() for name in step.results)]

    @property
    def secrets(self) -> StorageOptions:
        """The storage options of every section, which `redact` keeps out of messages."""
        return _storage_options(self.document)

    @property
    def groups(self) -> list[str]:
        """The columns to fit by, if any."""
        return as_list(self.model.get("by", ()))

    @property
    def options(self) -> Options:
        return self.estimator()._checked_options()

    def estimator(self, model: Mapping[str, Any] | None = None) -> Estimator:
        """That of [model], or of other such keys."""
        parameters = dict(self.model if model is None else model)
        if not isinstance(kind := parameters.pop("kind", None), str):
            raise OptionError('The option \'kind\' is required: "linear", "logistic" or "glm".')
        parameters.pop("by", None)
        if isinstance(folder := parameters.get("reuse"), str) and folder:
            parameters["reuse"] = _absolute(folder, self.base)
        return make_estimator(kind, parameters)


def read_job(path: Path) -> Job:
    name = os.fspath(path)
    try:
        with open(name, encoding="utf-8-sig") as file:
            document = tomllib.loads(file.read())
    except OSError as error:
        raise OptionError(f"Cannot read the job file {redact(name)}: {error.strerror}.") from None
    except UnicodeError:
        raise OptionError(f"{name} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except ValueError as error:
        raise OptionError(f"{name} is not valid TOML: {error}.") from None
    with rewording(lambda message: f"{name}: {redact(message, _storage_options(document))}"):
        return Job.of(document, os.path.dirname(os.path.abspath(name)))


def as_job_keys(message: str) -> str:
    """With each parameter that it names spelt as the key of a job file."""
    text, settings = split_settings(message)
    keys = "".join(f"\n  {name} = {literal(value)}" for name, value in settings.items())
    return respell(text, _as_key) + (keys and f" set in [model]:{keys}")


def _as_key(name: str, value: str | None) -> str | None:
    is_boolean = value in ("True", "False") and name != "overwrite"
    given = f"{name}={value}".lower() if is_boolean else f"{name}={value}"
    if name in CsvOptions.model_fields:
        return f"`csv.{name}`" if value is None else f"csv.{given}"
    return given if is_boolean else None


def _section(name: str) -> AbstractContextManager[None]:
    return rewording(lambda message: f"[{name}] {message}")


def _storage_options(document: Mapping[str, Any]) -> _Table:
    """Those of every section, by the section's name."""
    tables = {"": document} | {k: v for k, v in document.items() if isinstance(v, dict)}
    return {name: table.get("storage_options", {}) for name, table in tables.items()}


def _input(
    kind: type[_Section], name: str, outline: _Outline, base: str, inherited: Container[str] = ()
) -> _Section:
    """The named section. Without a `path` of its own, it takes the `inherited` keys of [data]."""
    own = getattr(outline, name)
    from_data = {} if "path" in own else {k: v for k, v in outline.data.items() if k in inherited}
    section = {"storage_options": outline.storage_options} | from_data | own
    # Checked on its own, so that its messages name its own keys.
    if isinstance(section.get("csv"), dict):
        with _section(f"{name}.csv"):
            section["csv"] = CsvOptions.of(section["csv"])
    with _section(name):
        given = kind.of(section)
        if given.csv:
            given.csv_source()  # it checks the values
        if given.where is not None:
            parse_where(given.where)
    return given.model_copy(update={"path": tuple(_absolute(url, base) for url in given.path)})


def _step(name: str, outline: _Outline, base: str) -> Step:
    if issubclass(kind := STEPS[name], InputSection):
        return _input(kind, name, outline, base, InputSection.model_fields)
    with _section(name):
        return kind.of(getattr(outline, name))


def _test(outline: _Outline, base: str) -> TestSection:
    own = outline.test or {}
    test = _input(TestSection, "test", outline, base, ("path", "csv", "storage_options"))
    with _section("test"):
        if outline.split is not None:
            raise OptionError("It takes the place of [split]. Leave one of them out.")
        if not own.keys() & {"path", "where", "filters", "latest"}:
            raise OptionError("Say which rows to test on, with `path`, `where` or `latest`.")
        if test.latest is not None and len(own) > 1:
            raise OptionError("`latest` takes its rows from [data]. Leave out the other keys.")
    return test


def _absolute(url: str, base: str) -> str:
    return url if "://" in url else os.path.abspath(os.path.join(base, os.path.expanduser(url)))
