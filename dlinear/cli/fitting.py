"""The `fit` command."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from dlinear.cli import arguments as arg
from dlinear.cli import support

NOT_CONVERGED = 3


def _model(help: str, panel: str = "Model") -> Any:
    return Option(help=help, rich_help_panel=panel, show_default=False)


def _classes(help: str) -> Any:
    return _model(help=help, panel="Logistic regression")


def fit(
    kind: Annotated[str, Argument(help="linear or logistic.")],
    data: arg.Data,
    target: Annotated[str, Option(help="The column to predict.")],
    features: Annotated[str | None, Option(help="A,B,... Default: all other columns.")] = None,
    sample_weight: arg.Weight = None,
    out: Annotated[str | None, Option(help="Save the model to this file.")] = None,
    test_size: Annotated[float | None, Option(help="Hold out this share, and evaluate.")] = None,
    report: arg.Report = None,
    as_json: arg.Json = False,
    overwrite: arg.Overwrite = False,
    scheduler: arg.Scheduler = None,
    missing: arg.Missing = None,
    unseen: arg.Unseen = None,
    threshold: arg.Threshold = None,
    categorical: Annotated[str | None, _model(help="Further columns that are categories.")] = None,
    alpha: Annotated[float | None, _model(help="The strength of the penalty.")] = None,
    l1_ratio: Annotated[float | None, _model(help="0 is ridge, 1 is the lasso.")] = None,
    cv: Annotated[int | None, _model(help="Choose alpha on this many folds.")] = None,
    alphas: Annotated[str | None, _model(help="The alphas to choose from: 0.1,0.01.")] = None,
    standardize: Annotated[bool | None, _model(help="Penalise scaled columns (default).")] = None,
    fit_intercept: Annotated[bool | None, _model(help="Fit an intercept (default).")] = None,
    solver: Annotated[
        str | None, _model(help="auto, normal, qr, newton, lbfgs or gradient_descent.")
    ] = None,
    tol: Annotated[float | None, _model(help="The error that may remain.")] = None,
    max_iter: Annotated[int | None, _model(help="The most steps.")] = None,
    random_state: Annotated[int | None, _model(help="Seeds every random choice.")] = None,
    cov_type: Annotated[str | None, _model(help="auto, classical, HC0 or HC1.")] = None,
    positive: Annotated[str | None, _classes("The positive class. Default: the last.")] = None,
    balance: Annotated[str | None, _classes("undersample, oversample or weights.")] = None,
    balance_ratio: Annotated[float | None, _classes("Minority over majority afterwards.")] = None,
    prevalence: Annotated[float | None, _classes("The true share of positives.")] = None,
    separator: arg.Separator = None,
    decimal: arg.Decimal = None,
    encoding: arg.Encoding = None,
    skip: arg.Skip = None,
    nulls: arg.Nulls = None,
) -> None:
    """Fit a model, and print its summary."""
    from dlinear.estimators.loading import make_estimator
    from dlinear.jobs.pipeline import Pipeline, SplitOptions

    parameters = support.given(
        missing=missing,
        unseen=unseen,
        threshold=threshold,
        alpha=alpha,
        l1_ratio=l1_ratio,
        cv=cv,
        alphas=support.names(alphas),
        standardize=standardize,
        fit_intercept=fit_intercept,
        solver=solver,
        tol=tol,
        max_iter=max_iter,
        random_state=random_state,
        cov_type=cov_type,
        positive=positive,
        balance=balance,
        balance_ratio=balance_ratio,
        prevalence=prevalence,
    )
    estimator = make_estimator(kind, parameters)
    split = None if test_size is None else SplitOptions.of({"test_size": test_size})
    with support.connected(scheduler):
        table = support.open_data(data, separator, decimal, encoding, skip, nulls)
        support.check_outputs(overwrite, table, out, report)
        estimator.set_params(
            features=support.names(features, table.schema.types),
            categorical=support.names(categorical, table.schema.types) or (),
        )
        pipeline = Pipeline.of(estimator, table, target, sample_weight, split)
        pipeline.fit()
        if out:
            estimator.save(out, overwrite=overwrite)
        evaluation = pipeline.evaluate() if split or report else None
    if evaluation and report:
        evaluation.save_report(report, overwrite=overwrite)

    if as_json:
        metrics = {"metrics": evaluation.to_dict()} if evaluation else {}
        support.print_json(estimator.summary().to_dict() | metrics)
    else:
        typer.echo("\n\n".join(map(repr, filter(None, [estimator.summary(), evaluation]))))
    if not estimator.converged_:
        raise typer.Exit(NOT_CONVERGED)
