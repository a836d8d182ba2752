"""The fitted models of all the groups, which score, evaluate and save as one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import pandas as pd

from dlinear.errors import DataError
from dlinear.estimators.base import Estimator
from dlinear.estimators.uses import as_list
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.measuring import evaluate
from dlinear.groups.file import write_groups
from dlinear.groups.results import GroupEvaluation, GroupSummary
from dlinear.passes.by_group.runner import GroupPasses
from dlinear.passes.sharing import Failure
from dlinear.results.combinations import DEFAULT_LEVEL
from dlinear.results.model import Model
from dlinear.results.outputs import with_interval
from dlinear.runtime.footprint import Footprint
from dlinear.runtime.output.file import MODEL_FILE, FileOutput
from dlinear.runtime.output.folder import FolderOutput
from dlinear.runtime.storage import Path, StorageOptions
from dlinear.scoring.groups import GroupScorer
from dlinear.scoring.prediction import predict_frame
from dlinear.scoring.scored_files import write_predictions
from dlinear.sources.frames.tables import DaskTable
from dlinear.sources.groups import Key, KnownKeys, in_key_order, with_keys_like
from dlinear.sources.inputs import Inputs, open_source
from dlinear.sources.source import Source


class GroupModels(Mapping[Any, Estimator]):
    """What `fit_by` gives: a mapping from each group's key to its fitted estimator.

    A key is the group's value in the `by` column, or a tuple of its values in several.

    Attributes
    ----------
    by
        The columns' names.
    failed
        From the key of each group that has no model, to the reason.
    table
        The estimates of all the groups, by key and term.
    n_passes_
        The passes over the data, for all the groups together.

    Examples
    --------
    >>> models = dl.fit_by(dl.LinearRegression(formula="fare ~ distance"), "trips/", by="city")
    >>> models["Oslo"].coef_
    >>> models.predict_to_parquet("new-trips/", "scored/")
    """

    def __init__(
        self,
        by: Sequence[str],
        outcomes: Mapping[Key, Estimator | str],
        n_passes: int,
        trained_on: Footprint | None = None,
    ) -> None:
        self.by, self.n_passes_, self._trained_on = tuple(by), n_passes, trained_on or Footprint()
        self._estimators: dict[Key, Estimator] = {}
        self._failed: dict[Key, str] = {}
        for key in in_key_order(outcomes):
            if isinstance(outcome := outcomes[key], str):
                self._failed[key] = outcome
            else:
                self._estimators[key] = outcome
                outcome._trained_on = self._trained_on

    def __getitem__(self, key: Any) -> Estimator:
        own = self._known.match(key if isinstance(key, tuple) else (key,))
        if own in self._failed:
            raise KeyError(f"The group {key!r} has no model. {self._failed[own]}")
        if own not in self._estimators:
            raise KeyError(key)
        return self._estimators[own]

    def __iter__(self) -> Iterator[Any]:
        return map(_plain, self._estimators)

    def __len__(self) -> int:
        return len(self._estimators)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().section().to_html()

    @property
    def failed(self) -> dict[Any, str]:
        return {_plain(key): reason for key, reason in self._failed.items()}

    @property
    def example(self) -> Estimator:
        """The first group's estimator. All have its options and target."""
        return next(iter(self._estimators.values()))

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.summary().table

    def summary(self) -> GroupSummary:
        """The groups side by side. `models[key].summary()` has all of one group's."""
        return GroupSummary(self.by, self._models(), self._failed)

    def set_params(self, **parameters: Any) -> Self:
        """For every group: those that need no refit, `missing`, `unseen` and `threshold`."""
        for estimator in self._estimators.values():
            estimator.set_params(**parameters)
        return self

    def predict_frame(
        self,
        X: Any,
        keep: Sequence[str] = (),
        *,
        interval: str | None = None,
        level: float = DEFAULT_LEVEL,
    ) -> Any:
        """A Dask DataFrame of the kept columns, and what each row's own model predicts."""
        return predict_frame(self._open(X, keep), self._scorer(interval, level), as_list(keep))

    def predict_to_parquet(
        self,
        X: Any,
        path: Path,
        keep: Sequence[str] = (),
        *,
        interval: str | None = None,
        level: float = DEFAULT_LEVEL,
        overwrite: bool = False,
        storage_options: StorageOptions = None,
    ) -> int:
        """Stream what `predict_frame` holds to a folder, and return the number of rows."""
        source, scorer, keep = self._open(X, keep), self._scorer(interval, level), as_list(keep)
        inputs = source.footprint | self._trained_on
        output = FolderOutput(path, overwrite, storage_options, inputs)
        return write_predictions(source, scorer, keep, output)

    def evaluate(self, X: Any, y: Any = None, sample_weight: Any = None) -> GroupEvaluation:
        """Metrics for all the rows together and for each group, from one pass.

        The arguments are those of an estimator's `evaluate`.
        """
        used = (name for each in self._distinct for name in each.model_.terms.all_columns)
        columns = list(dict.fromkeys([*used, *self.by]))
        inputs = self.example._measured(self._open(X), y, sample_weight, columns)
        first = self.example.model_
        passes = GroupPasses(inputs.source, self.by, len(columns))
        found = passes.for_each(
            {key: partial(_evaluate, model, first, inputs) for key, model in self._models().items()}
        )
        found = {key: each for key, each in found.items() if passes.group_rows.get(key)}
        failed = {key: each.reason for key, each in found.items() if isinstance(each, Failure)}
        done = {key: each for key, each in found.items() if not isinstance(each, Failure)}
        if not done:
            reason = next(iter(failed.values()), "None is in a group that has a model.")
            raise DataError(f"No row of {inputs.source.name} can be scored. {reason}")
        n_unscored = passes.n_rows - sum(passes.group_rows[key] for key in done)
        evaluation = GroupEvaluation(self.summary(), done, failed, n_unscored)
        evaluation.footprint = inputs.source.footprint | self._trained_on
        return evaluation

    def save(
        self, path: Path, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write all the models, and the reasons for the failures, as JSON for `dlinear.load`."""
        output = FileOutput(MODEL_FILE, path, overwrite, storage_options, self._trained_on)
        write_groups(self.by, {**self._models(), **self._failed}, self.n_passes_, output)

    @cached_property
    def _known(self) -> KnownKeys:
        return KnownKeys([*self._estimators, *self._failed])

    @cached_property
    def _distinct(self) -> list[Estimator]:
        """One for each set of columns, since a group leaves out those in which it has one level."""
        estimators = reversed(self._estimators.values())
        return list({each.model_.terms.columns: each for each in estimators}.values())

    def _models(self) -> dict[Key, Model]:
        return {key: estimator._model() for key, estimator in self._estimators.items()}

    def _scorer(self, interval: str | None, level: float) -> GroupScorer:
        scorers = {
            key: with_interval(model, interval, level) for key, model in self._models().items()
        }
        return GroupScorer.of(self.by, scorers, must_know=self.example.unseen == "error")

    def _open(self, X: Any, keep: Sequence[str] = ()) -> Source:
        source = open_source(X)
        if isinstance(source, DaskTable):
            source.inspect(self.by)
        source = with_keys_like(source, self.by, self._estimators)
        used = set(self.by).union(*(each.model_.terms.columns for each in self._distinct))
        for each in self._distinct:
            source = each._open(source, [name for name in as_list(keep) if name not in used])
        return source


def _plain(key: Key) -> Any:
    return key if len(key) > 1 else key[0]


def _evaluate(model: Model, binned_like: Model, inputs: Inputs, rows: Source) -> Evaluation[Any]:
    return evaluate(model, replace(inputs, source=rows), binned_like=binned_like)
