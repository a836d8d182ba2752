"""The fitted models of all the groups, which score, evaluate, save and load as one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import pandas as pd

from dlinear.docstrings import documented
from dlinear.errors import DataError
from dlinear.estimators.base import Estimator
from dlinear.estimators.by_group.file import Groups, read_model_or_groups, write_groups
from dlinear.estimators.by_group.results import GroupEvaluation, GroupSummary
from dlinear.estimators.loading import estimator_of
from dlinear.estimators.predictor import TablePredictor, as_list
from dlinear.evaluation.base import Evaluation
from dlinear.evaluation.measuring import evaluate
from dlinear.model.combinations import DEFAULT_LEVEL
from dlinear.model.model import Model
from dlinear.model.rendering import Displayed, Section
from dlinear.model.scoring.groups import GroupScorer
from dlinear.passes.by_group.runner import GroupPasses
from dlinear.passes.sharing import Failure
from dlinear.runtime.output.file import MODEL_FILE, FileOutput
from dlinear.runtime.storage import Path, StorageOptions
from dlinear.sources.frames.tables import DaskTable
from dlinear.sources.groups import Key, KnownKeys, with_keys_like
from dlinear.sources.inputs import Inputs, open_source
from dlinear.sources.levels import Level
from dlinear.sources.source import Source


@documented()
class GroupModels(TablePredictor, Displayed, Mapping[Any, Estimator]):
    """A mapping from each group's key to its fitted estimator, as `fit_by` returns it.

    A key is the group's value in the `by` column, or a tuple of its values in several. Keys are in
    sorted order, and rows with a null form the group None. `predict_frame` and `predict_to_parquet`
    score each row by its own group's model, and give null for a group that has none.

    Attributes
    ----------
    by : tuple of str
        The columns whose values make the groups.
    n_passes_ : int
        The number of times that all the fits together read the data.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> trips = pd.DataFrame({
    ...     "city": ["Oslo", "Oslo", "Oslo", "Rome", "Rome", "Rome"],
    ...     "distance": [1, 2, 3, 1, 2, 3],
    ...     "fare": [9, 14, 17, 5, 6, 9],
    ... })
    >>> models = dl.fit_by(dl.LinearRegression(formula="fare ~ distance"), trips, by="city")
    >>> list(models)
    ['Oslo', 'Rome']
    >>> models["Oslo"].coef_
    array([4.])
    """

    def __init__(self, groups: Groups, estimator_of: Callable[[Model], Estimator]) -> None:
        self.by, self.n_passes_, self._failed = groups.by, groups.n_passes, groups.failed
        self._estimators = {key: estimator_of(model) for key, model in groups.models.items()}
        self._trained_on = self.example._trained_on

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

    @property
    def failed(self) -> dict[Any, str]:
        """dict: For the key of each group that has no model, the reason.

        Examples
        --------
        >>> gaps = trips.assign(fare=[9, 14, 17, 5, 6, None])
        >>> failed = dl.fit_by(dl.LinearRegression(), gaps, "fare", by="city").failed  # warns
        >>> print(failed["Rome"])
        Column 'fare' has missing values ...
        """
        return {_plain(key): reason for key, reason in self._failed.items()}

    @property
    def example(self) -> Estimator:
        """estimator: The first group's. All the groups have its parameters and its target.

        Examples
        --------
        >>> models.example
        LinearRegression(formula='fare ~ distance')
        """
        return next(iter(self._estimators.values()))

    @cached_property
    def table(self) -> pd.DataFrame:
        """pandas.DataFrame: The `Summary.table` of every group, indexed by key and term.

        Examples
        --------
        >>> models.table.xs("distance", level="term").round(2)
              estimate  std_error  statistic  p_value  ci_low  ci_high
        city
        Oslo       4.0       0.58       6.93     0.09   -3.34    11.34
        Rome       2.0       0.58       3.46     0.18   -5.34     9.34
        """
        return self.summary().table

    def summary(self, level: float = DEFAULT_LEVEL) -> GroupSummary:
        """Put the groups' estimates side by side. ``models[key].summary()`` has more on one group.

        Parameters
        ----------
        level : float, default=0.95
            The coverage of the intervals, between 0 and 1.

        Returns
        -------
        GroupSummary
            It prints as text and shows as HTML.

        Examples
        --------
        >>> models.summary()
        2 models of fare, by city
        <BLANKLINE>
        city  rows  Intercept  distance
        Oslo     3    5.33333         4
        Rome     3    2.66667         2
        """
        return GroupSummary(self._groups(), level)

    def set_params(self, **parameters: Any) -> Self:
        """Set parameters of every group's estimator.

        Parameters
        ----------
        **parameters : dict
            New values of those that need no refit: `missing`, `unseen` and `threshold`.

        Returns
        -------
        self
            These same models.

        Examples
        --------
        >>> models.set_params(missing="drop")["Rome"].missing
        'drop'
        """
        for estimator in self._estimators.values():
            estimator.set_params(**parameters)
        return self

    @documented(Estimator.evaluate)
    def evaluate(self, X: Any, y: Any = None, sample_weight: Any = None) -> GroupEvaluation:
        """Measure each group's model on that group's rows, in one pass.

        Returns
        -------
        GroupEvaluation
            The metrics of all the rows together, and of each group.

        Examples
        --------
        >>> round(models.evaluate(trips).metrics["rmse"], 3)
        0.471
        """
        used = (name for each in self._distinct for name in each.model_.terms.all_columns)
        columns = list(dict.fromkeys([*used, *self.by]))
        inputs = self.example._measured(self._open(X), y, sample_weight, columns)
        groups, first = self._groups(), self.example.model_
        passes = GroupPasses(inputs.source, self.by, len(columns))
        found = passes.for_each(
            {key: partial(_evaluate, model, first, inputs) for key, model in groups.models.items()}
        )
        found = {key: each for key, each in found.items() if passes.group_rows.get(key)}
        failed = {key: each.reason for key, each in found.items() if isinstance(each, Failure)}
        done = {key: each for key, each in found.items() if not isinstance(each, Failure)}
        if not done:
            reason = next(iter(failed.values()), "None is in a group that has a model.")
            raise DataError(f"No row of {inputs.source.name} can be scored. {reason}")
        n_unscored = passes.n_rows - sum(passes.group_rows[key] for key in done)
        evaluation = GroupEvaluation(GroupSummary(groups), done, failed, n_unscored)
        evaluation._footprint = inputs.source.footprint | self._trained_on
        return evaluation

    @documented(Estimator.save)
    def save(
        self, path: Path, *, overwrite: bool = False, storage_options: StorageOptions = None
    ) -> None:
        """Write all the models, and the reasons for any failures, as one JSON file for `load`.

        Examples
        --------
        >>> models.save("fares.json")
        >>> list(dl.load("fares.json"))
        ['Oslo', 'Rome']
        """
        output = FileOutput(MODEL_FILE, path, overwrite, storage_options, self._trained_on)
        write_groups(self._groups(), output)

    @cached_property
    def _known(self) -> KnownKeys:
        return KnownKeys([*self._estimators, *self._failed])

    @cached_property
    def _distinct(self) -> list[Estimator]:
        """An estimator for each distinct set of columns. A group omits those with one level."""
        estimators = reversed(self._estimators.values())
        return list({each.model_.terms.columns: each for each in estimators}.values())

    def _section(self) -> Section:
        return self.summary()._section()

    def _groups(self) -> Groups:
        """With the current values of the parameters that need no refit."""
        models = {key: estimator._model() for key, estimator in self._estimators.items()}
        return Groups(self.by, models, self._failed, self.n_passes_)

    def _scorer(self, interval: str | None, level: float, top: int | None) -> GroupScorer:
        scorers = {
            key: each._scorer(interval, level, top) for key, each in self._estimators.items()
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


@documented()
def load(path: Path, storage_options: StorageOptions = None) -> Any:
    """Open a model file, without running any code from it.

    Parameters
    ----------
    path : str or path-like
        A file or fsspec URL that `save`, ``dlinear fit`` or a job wrote, in this release or
        an earlier one.

    Returns
    -------
    estimator or GroupModels
        A fitted estimator of the class that was saved, or the models of `fit_by`.

    Raises
    ------
    DataError
        If the file is not a model file, is damaged, or has a newer format.

    Examples
    --------
    >>> import pandas as pd
    >>> import dlinear as dl
    >>> rows = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 3, 5, 6]})
    >>> dl.LinearRegression(formula="y ~ x").fit(rows).save("line.json")
    >>> dl.load("line.json").coef_
    array([1.4])
    """
    content = read_model_or_groups(path, storage_options)
    if isinstance(content, Model):
        return estimator_of(content)
    return GroupModels(content, estimator_of)


def _plain(key: Key) -> Key | Level:
    """A key as users see it: the value itself, unless there are several columns."""
    return key if len(key) > 1 else key[0]


def _evaluate(model: Model, binned_like: Model, inputs: Inputs, rows: Source) -> Evaluation[Any]:
    return evaluate(model, replace(inputs, source=rows), binned_like=binned_like)
