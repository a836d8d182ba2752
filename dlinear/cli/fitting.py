"""The `fit` command."""

from typing import Annotated

import typer
from typer import Argument, Option

from dlinear.cli import arguments as arg
from dlinear.cli import support

NOT_CONVERGED = 3
# These are split only once the data is open, since a column's name may start with a space.
_LISTS_OF_COLUMNS = ("features", "categorical")


@arg.with_flag_groups
def fit(
    kind: Annotated[str, Argument(help="linear, logistic or glm.")],
    data: arg.Data,
    target: Annotated[
        str | None, Option(help="The column to predict, unless --formula says.")
    ] = None,
    sample_weight: arg.Weight = None,
    out: Annotated[str | None, Option(help="Save the model to this file.")] = None,
    test_size: Annotated[float | None, Option(help="Hold out this share, and evaluate.")] = None,
    evaluate_by: arg.Segments = None,
    report: arg.Report = None,
    as_json: arg.Json = False,
    where: arg.Where = None,
    overwrite: arg.Overwrite = False,
    scheduler: arg.Scheduler = None,
    *,
    model: arg.ModelFlags,
    csv: arg.CsvFlags,
) -> None:
    """Fit a model, and print its summary.

    Example:
      dlinear fit linear trips/ --formula "log(fare) ~ ns(miles, df=4) + zone"
      dlinear fit logistic loans/ --target default --test-size 0.2 --out m.json
    """
    from dlinear.estimators.loading import make_estimator
    from dlinear.jobs.pipeline import Pipeline, SplitOptions, check_target

    parameters = model.given()
    lists = {name: parameters.pop(name) for name in _LISTS_OF_COLUMNS if name in parameters}
    if model.alphas is not None:
        parameters["alphas"] = support.names(model.alphas)
    estimator = make_estimator(kind, parameters)
    check_target(estimator, target)
    split = None if test_size is None else SplitOptions.of({"test_size": test_size})
    support.check_outputs(overwrite, data, model=out, report=report)
    with support.connected(scheduler):
        table = support.open_data(data, csv, where)
        columns = table.schema.types
        estimator.set_params(**{name: support.names(text, columns) for name, text in lists.items()})
        pipeline = Pipeline.of(estimator, table, target, sample_weight, split)
        pipeline.check_segments(evaluate_by)
        pipeline.fit()
        if out:
            estimator.save(out, overwrite=overwrite)
        evaluation = pipeline.evaluate(evaluate_by) if split or report or evaluate_by else None
        training = pipeline.evaluate_training() if report else None
    if evaluation and report:
        evaluation.save_report(report, training=training, overwrite=overwrite)

    if as_json:
        metrics = {"metrics": evaluation.to_dict()} if evaluation else {}
        support.print_json(estimator.summary().to_dict() | metrics)
    else:
        typer.echo("\n\n".join(map(repr, filter(None, [estimator.summary(), evaluation]))))
    if not estimator.converged_:
        raise typer.Exit(NOT_CONVERGED)
