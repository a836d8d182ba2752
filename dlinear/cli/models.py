"""Commands that use a saved model."""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from dlinear.cli import arguments as arg
from dlinear.cli.terminal import print_result, tell
from dlinear.errors import OptionError

if TYPE_CHECKING:
    from dlinear.model.model import Model

_Keep = Annotated[str | None, Option(help="Columns to copy to the output: A,B.")]
_SQL = Option("--sql", metavar="DIALECT", help="duckdb, postgres, spark, bigquery or snowflake.")
_TABLE = Option(metavar="NAME", help="The table of raw columns, such as sales.loans.")


@arg.expanding_flags
def show(
    model: Annotated[list[str], Argument(help="A model file, or several to put side by side.")],
    level: Annotated[float, Option(help="The intervals' coverage.")] = 0.95,
    data: Annotated[
        str | None, Option(metavar="PATH", help="Test which model does better on these rows.")
    ] = None,
    target: arg.TrainedTarget = None,
    sample_weight: arg.TrainedWeight = None,
    as_json: arg.Json = False,
    where: arg.Where = None,
    scheduler: arg.Scheduler = None,
    *,
    scoring: arg.ScoringFlags,
    csv: arg.CsvFlags,
) -> None:
    """Print a saved model's summary, or compare several.

    Example:
      dlinear show model.json
      dlinear show plain.json adjusted.json --data new-loans/
    """
    from dlinear.estimators.by_group.results import read_summary
    from dlinear.estimators.comparing import compare
    from dlinear.model.comparison import Comparison
    from dlinear.model.model_file import read_model
    from dlinear.runtime.storage import redact

    if data is not None:
        if level != 0.95:
            raise OptionError("The intervals of metrics are always 95% ones. Leave out --level.")
        estimators = {redact(path): _load(path, scoring, "--data")[0] for path in model}
        with arg.connected(scheduler):
            rows = {"data": arg.open_data(data, csv, where), "y": target}
            paired = compare(
                *estimators.values(), names=list(estimators), sample_weight=sample_weight, **rows
            )
        print_result(paired, as_json)
    elif {target, sample_weight, where, scheduler} != {None} or scoring.given() or csv.given():
        raise OptionError("Without --data there are no rows to measure. Add it, or drop the flags.")
    elif len(model) == 1:
        print_result(read_summary(model[0], level=level), as_json)
    else:
        print_result(Comparison({redact(path): read_model(path) for path in model}, level), as_json)


@arg.expanding_flags
def export(
    model: arg.ModelFile,
    dialect: Annotated[str, _SQL],
    table: Annotated[str, _TABLE],
    keep: _Keep = None,
    *,
    scoring: arg.ScoringFlags,
) -> None:
    """Print a saved model as one SQL query.

    Example:
      dlinear export model.json --sql postgres --table loans --keep loan_id > score.sql
    """
    estimator, _ = _load(model, scoring, of_one_model="SQL")
    _print_query(estimator.to_sql(table, dialect, arg.names(keep) or ()))


def scorecard(
    model: arg.ModelFile,
    points: Annotated[float, Option(help="The score at --odds.")] = 600,
    odds: Annotated[float, Option(help="The odds against the positive class, to 1.")] = 50,
    pdo: Annotated[float, Option(help="The points that double the odds.")] = 20,
    as_json: arg.Json = False,
    dialect: Annotated[str | None, _SQL] = None,
    table: Annotated[str | None, _TABLE] = None,
    keep: _Keep = None,
    reasons: Annotated[int, Option(help="How many reasons the query gives a row.")] = 3,
) -> None:
    """Print a logistic model's points by bin, or a query that scores rows.

    Example:
      dlinear scorecard model.json --points 600 --odds 50 --pdo 20
      dlinear scorecard model.json --sql postgres --table loans --keep loan_id > points.sql
    """
    if dialect is None and (table, keep, reasons) != (None, None, 3):
        raise OptionError("--table, --keep and --reasons are for a query. Add --sql, or drop them.")
    if dialect is not None and (table is None or as_json):
        raise OptionError("--sql prints a query. Give it --table, and leave out --json.")
    estimator, fitted = _load(model, arg.ScoringFlags(), of_one_model="A scorecard")
    if fitted.classes is None:
        raise OptionError("A scorecard needs a logistic model. Fit one: dlinear fit logistic.")
    card = estimator.scorecard(points, odds, pdo)
    if dialect is None:
        print_result(card, as_json)
    else:
        _print_query(card.to_sql(table, dialect, arg.names(keep) or (), reasons))


def _print_query(query: str) -> None:
    # As bytes, so that nothing in a name or a level is taken for a colour and removed.
    typer.echo(query.encode())


@arg.expanding_flags
def predict(
    model: arg.ModelFile,
    data: arg.Data,
    out: Annotated[str, Option(help="The folder of Parquet to write.")],
    keep: _Keep = None,
    interval: Annotated[
        str | None, Option(help="Add lower and upper bounds: confidence or prediction.")
    ] = None,
    level: Annotated[float, Option(help="The interval's coverage.")] = 0.95,
    top: Annotated[int | None, Option(help="Give only so many of the likeliest classes.")] = None,
    where: arg.Where = None,
    overwrite: arg.Overwrite = False,
    scheduler: arg.Scheduler = None,
    *,
    scoring: arg.ScoringFlags,
    csv: arg.CsvFlags,
) -> None:
    """Write a prediction for each row.

    Example:
      dlinear predict model.json new-loans/ --out scored/ --keep loan_id
    """
    _check_scores(out, overwrite, data)
    estimator, _ = _load(model, scoring)
    with arg.connected(scheduler):
        table = arg.open_data(data, csv, where)
        kept = arg.names(keep, table.schema.types) or ()
        n_rows = estimator.predict_to_parquet(
            table, out, kept, interval=interval, level=level, top=top, overwrite=overwrite
        )
    tell(f"Wrote {n_rows:,} rows.")


@arg.expanding_flags
def evaluate(
    model: arg.ModelFile,
    data: arg.Data,
    target: arg.TrainedTarget = None,
    sample_weight: arg.TrainedWeight = None,
    by: arg.Segments = None,
    report: arg.Report = None,
    as_json: arg.Json = False,
    where: arg.Where = None,
    overwrite: arg.Overwrite = False,
    scheduler: arg.Scheduler = None,
    *,
    scoring: arg.ScoringFlags,
    csv: arg.CsvFlags,
) -> None:
    """Measure a model on some data.

    Example:
      dlinear evaluate model.json loans/ --by region --report report.html
    """
    from dlinear.evaluation.weights import weighting_note

    arg.check_outputs(overwrite, data, report=report)
    estimator, fitted = _load(model, scoring, of_one_model=by and "--by")
    segments = {} if by is None else {"by": by}
    with arg.connected(scheduler):
        table = arg.open_data(data, csv, where)
        trained_on = None if fitted.terms.response else fitted.target
        evaluation = estimator.evaluate(table, target or trained_on, sample_weight, **segments)
    if report:
        evaluation.save_report(report, overwrite=overwrite)
    if as_json and (note := weighting_note(fitted, evaluation.weight)):
        tell(note)
    print_result(evaluation, as_json)


@arg.expanding_flags
def residuals(
    model: arg.ModelFile,
    data: arg.Data,
    out: Annotated[str, Option(help="The folder of Parquet to write.")],
    keep: _Keep = None,
    target: arg.TrainedTarget = None,
    sample_weight: Annotated[
        str | None, Option(help="The column of weights. Default: as in training.")
    ] = None,
    where: arg.Where = None,
    overwrite: arg.Overwrite = False,
    scheduler: arg.Scheduler = None,
    *,
    csv: arg.CsvFlags,
) -> None:
    """Write each row's residual, leverage and Cook's distance.

    Example:
      dlinear residuals model.json loans/ --out residuals/ --keep loan_id
    """
    _check_scores(out, overwrite, data)
    estimator, _ = _load(model, arg.ScoringFlags(), of_one_model="Writing residuals")
    with arg.connected(scheduler):
        table = arg.open_data(data, csv, where)
        kept = arg.names(keep, table.schema.types) or ()
        n_rows = estimator.residuals_to_parquet(
            table, out, target, kept, sample_weight=sample_weight, overwrite=overwrite
        )
    tell(f"Wrote {n_rows:,} rows.")


def _check_scores(out: str, overwrite: bool, data: str) -> None:
    """Before the data is opened, so that no work is wasted. Writing checks again."""
    from dlinear.runtime.footprint import Footprint
    from dlinear.runtime.output.folder import FolderKind, FolderOutput

    FolderOutput(FolderKind.SCORES, out, overwrite, inputs=Footprint.of_urls(data)).check()


@arg.expanding_flags
def drift(
    model: arg.ModelFile,
    data: arg.Data,
    reference: Annotated[
        str, Option(metavar="DATA", help="The rows to compare with, such as the training rows.")
    ],
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Compare each of its segments of the new rows.")
    ] = None,
    as_json: arg.Json = False,
    where: arg.Where = None,
    reference_where: Annotated[
        str | None, Option(metavar="CONDITION", help="As --where, for the reference.")
    ] = None,
    scheduler: arg.Scheduler = None,
    *,
    csv: arg.CsvFlags,
) -> None:
    """Measure how far new rows are from a reference. It needs no target.

    Example:
      dlinear drift model.json this-month/ --reference loans/ --by region
    """
    estimator, _ = _load(model, arg.ScoringFlags(), of_one_model="`dlinear drift`")
    with arg.connected(scheduler):
        table = arg.open_data(data, csv, where)
        found = estimator._drift(table, arg.open_data(reference, csv, reference_where), by)
    print_result(found, as_json)


def _load(
    path: str, scoring: arg.ScoringFlags, of_one_model: str | None = None
) -> tuple[Any, "Model"]:
    """The estimator or the groups' models that the file holds, and one fitted model of those.

    of_one_model: names what is asked for, if a model for each group cannot give it.
    """
    from dlinear.estimators.by_group.models import GroupModels, load

    loaded = estimator = load(path)
    if isinstance(loaded, GroupModels):
        estimator = loaded.example
        if of_one_model:
            raise OptionError(
                f"{of_one_model} needs a single model, and this file has one for each group. Save "
                "a group's own with dlinear.load(path)[key].save(new_path)."
            )
    if scoring.threshold is not None and estimator.model_.classes is None:
        raise OptionError("--threshold applies to logistic regression only. Leave it out.")
    if not estimator.converged_:
        tell(f"Warning: {estimator.model_.fit.warnings[0]}")
    return loaded.set_params(**scoring.given()), estimator.model_
