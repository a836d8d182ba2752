"""The command that compares saved models' parameters on the same folds."""

import warnings
from typing import Annotated

from typer import Argument, Option

from dlinear.cli import arguments as arg
from dlinear.cli.terminal import print_result
from dlinear.errors import FitWarning, OptionError


@arg.expanding_flags
def cross_validate(
    data: arg.Data,
    model: Annotated[list[str], Argument(help="Model files. Each is compared with the first.")],
    target: arg.TrainedTarget = None,
    sample_weight: arg.TrainedWeight = None,
    cv: Annotated[int, Option(help="The number of folds.")] = 5,
    key: Annotated[str | None, Option(help="Columns whose rows stay in one fold: A,B.")] = None,
    random_state: Annotated[int, Option(help="The seed of the folds.")] = 0,
    as_json: arg.Json = False,
    where: arg.Where = None,
    scheduler: arg.Scheduler = None,
    *,
    csv: arg.CsvFlags,
) -> None:
    """Refit saved models on the same folds, and compare them.

    Example:
      dlinear cross-validate loans/ plain.json undersampled.json --key customer
    """
    from dlinear.estimators import cross_validation
    from dlinear.estimators.base import Estimator
    from dlinear.estimators.by_group.models import load
    from dlinear.evaluation.weights import weights_for
    from dlinear.runtime.storage import redact

    estimators = {}
    for path in model:
        if not isinstance(loaded := load(path), Estimator):
            raise OptionError(
                f"{redact(path)} has a model for each group, which cannot be cross-validated. "
                "Save a group's own with dlinear.load(path)[key].save(new_path)."
            )
        estimators[redact(path)] = loaded
    fitted = [each.model_ for each in estimators.values()]
    targets = {each.target for each in fitted if not each.terms.response}
    if target is None and len(targets) > 1:
        raise OptionError("The models were trained on different targets. Choose one `target`.")
    # The printed result has the fits' warnings.
    with arg.connected(scheduler), warnings.catch_warnings(action="ignore", category=FitWarning):
        table = arg.open_data(data, csv, where)
        weight, *others = {weights_for(each, table.schema, sample_weight) for each in fitted}
        if others:
            raise OptionError(
                "The models were trained with different weights. Choose one `sample_weight`."
            )
        tried = cross_validation.cross_validate(
            estimators,
            table,
            target or next(iter(targets), None),
            weight,
            cv=cv,
            key=arg.names(key, table.schema.types),
            random_state=random_state,
        )
    print_result(tried, as_json)
