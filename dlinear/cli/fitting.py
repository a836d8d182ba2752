"""The `fit` command."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated, Any

import typer
from typer import Argument, Option

from dlinear.cli import arguments as arg
from dlinear.cli.terminal import print_json, tell
from dlinear.errors import OptionError, rewording
from dlinear.runtime.journal import Journal, journalling

NOT_CONVERGED = 3
# These are split only once the data is open, since a column's name may start with a space.
_LISTS_OF_COLUMNS = ("features", "exclude", "categorical", "cluster", "absorb")


class _TerminalJournal(Journal):
    """Shows in the terminal what a job would write to its log."""

    def log(self, message: str) -> None:
        tell(message)


@arg.expanding_flags
def fit(
    kind: Annotated[str, Argument(help="linear, logistic or glm.")],
    data: arg.Data,
    target: Annotated[
        str | None, Option(help="The column to predict, unless --formula says.")
    ] = None,
    sample_weight: arg.Weight = None,
    out: Annotated[str | None, Option(help="Save the model to this file.")] = None,
    test_size: Annotated[float | None, arg.evaluating("Hold out this share of the rows.")] = None,
    test_data: Annotated[
        str | None, arg.evaluating("Evaluate on this other data.", metavar="PATH")
    ] = None,
    test_where: Annotated[
        str | None,
        arg.evaluating("Evaluate on these rows. Without --where, fit on all the others."),
    ] = None,
    test_latest: Annotated[
        str | None,
        arg.evaluating("Hold out the rows with its greatest value.", metavar="COLUMN"),
    ] = None,
    by: Annotated[
        str | None, Option(metavar="A,B", help="Fit a model for each group of these columns.")
    ] = None,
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
    with _without_garbage_collection():
        from dlinear.estimators.by_group.fitting import check_by
        from dlinear.estimators.loading import make_estimator
        from dlinear.expressions.parsing import parse_expression
        from dlinear.jobs.holdout import Holdout
        from dlinear.jobs.pipeline import Pipeline, SplitOptions, check_target
        from dlinear.runtime.scratch_space import using_scratch

    parameters, lists = _parameters(model)
    estimator = make_estimator(kind, parameters)
    check_target(estimator, target)
    if by is not None:
        check_by(estimator, arg.names(by) or ())
    ways = (test_size, test_latest, test_where if test_data is None else test_data)
    if (n_ways := sum(way is not None for way in ways)) > 1:
        raise OptionError(
            "Give only one of --test-size, --test-latest, and --test-data or --test-where."
        )
    if test_where is not None:
        parse_expression(test_where, "test_where", None)
    split: SplitOptions | Holdout | None
    split = None if test_size is None else SplitOptions.of({"test_size": test_size})
    for each in filter(None, [data, test_data]):
        arg.check_outputs(overwrite, each, model=out, report=report)
    # An evaluation reads the rows again, and can then use the bytes that the fit has fetched.
    is_evaluated = bool(n_ways or report or evaluate_by)
    fetching = using_scratch() if is_evaluated else nullcontext()
    with arg.connected(scheduler), journalling(_TerminalJournal()), fetching:
        table = arg.open_data(data, csv, where)
        columns = table.schema.types
        estimator.set_params(**{name: arg.names(text, columns) for name, text in lists.items()})
        with rewording(_naming_test_flags):
            if test_latest is not None:
                split = Holdout.of_latest(table, test_latest)
            elif test_where is not None and test_data is None and where is None:
                split = Holdout.where(table, test_where)
            elif test_where is not None or test_data is not None:
                split = Holdout.of(table, arg.open_data(test_data or data, csv, test_where))
        groups = arg.names(by, columns) or ()
        pipeline = Pipeline.of(estimator, table, target, sample_weight, split, groups)
        for warning in pipeline.warnings:
            tell(f"Warning: {warning}")
        pipeline.check_segments(evaluate_by)
        pipeline.fit()
        if out:
            pipeline.fitted.save(out, overwrite=overwrite)
        evaluation = pipeline.evaluate(evaluate_by) if is_evaluated else None
        training = pipeline.evaluate_training() if report else None
    if evaluation and report:
        evaluation.save_report(report, training=training, overwrite=overwrite)

    summary = pipeline.fitted.summary()
    if as_json:
        metrics = {"metrics": pipeline.metrics(evaluation)} if evaluation else {}
        print_json(summary.to_dict() | metrics)
    else:
        typer.echo("\n\n".join(map(repr, filter(None, [summary, evaluation]))))
    if not pipeline.converged:
        raise typer.Exit(NOT_CONVERGED)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Around imports, which make hundreds of thousands of objects and almost no garbage."""
    gc.disable()
    try:
        yield
    finally:
        # This moves them to the oldest generation, or the next collection would search them all.
        gc.freeze()
        gc.unfreeze()
        gc.enable()


def _parameters(model: arg.ModelFlags) -> tuple[dict[str, Any], dict[str, str]]:
    """The estimator's parameters, and apart from them the text of its lists of columns."""
    parameters = model.given()
    lists = {name: parameters.pop(name) for name in _LISTS_OF_COLUMNS if name in parameters}
    if model.penalty_factor is not None:
        pairs = (each.rpartition("=") for each in arg.names(model.penalty_factor) or ())
        parameters["penalty_factor"] = {name.strip() or x: x for name, _, x in pairs}
    if model.alphas is not None:
        parameters["alphas"] = arg.names(model.alphas)
    return parameters, lists


def _naming_test_flags(message: str) -> str:
    return message.replace("`latest`", "`test_latest`").replace("`where`", "`test_where`")
