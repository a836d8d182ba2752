"""The arguments and flags that several commands share, and the objects that they stand for.

Heavy libraries are imported only inside the functions.
"""

import csv
import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dlinear.errors import OptionError

if TYPE_CHECKING:
    from distributed import Client

    from dlinear.sources.csv.options import CsvSource
    from dlinear.sources.parquet.table import ParquetTable

Data = Annotated[str, Argument(help="A file, folder, glob or URL of Parquet or CSV.")]
ModelFile = Annotated[str, Argument(help="A model file, from `fit --out` or `save`.")]
Scheduler = Annotated[
    str | None,
    Option(help="A Dask scheduler's address. Default: Dask's configuration, or this machine."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
Weight = Annotated[str | None, Option("--sample-weight", help="The column of weights.")]
TrainedTarget = Annotated[str | None, Option(help="The true values. Default: as in training.")]
TrainedWeight = Annotated[
    str | None, Option(help='The column of weights, or "" for none. Default: as in training.')
]
Where = Annotated[str | None, Option(help="The rows to use, such as \"month <= 9 and g != 'a'\".")]


def _in_panel(panel: str) -> Callable[..., Any]:
    return lambda help, *names, **more: Option(*names, help=help, rich_help_panel=panel, **more)


_csv, _model, _classes = map(_in_panel, ("CSV input", "Model", "Logistic regression"))
_glm = _in_panel("Generalised linear models")
evaluating = _in_panel("Evaluation")

Segments = Annotated[
    str | None, evaluating("Add metrics by these, such as 'shop,qcut(age, 5)'.", metavar="COLUMNS")
]
Report = Annotated[str | None, evaluating("Write an HTML report to this file.", metavar="FILE")]


@dataclass(frozen=True)
class Flags:
    """Related flags, which a command takes as one parameter. None is a flag that is not used."""

    def given(self) -> dict[str, Any]:
        """The flags that were used. The others keep the library's own defaults."""
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class CsvFlags(Flags):
    separator: Annotated[str | None, _csv(r"The character between fields; \t is a tab.")] = None
    decimal: Annotated[str | None, _csv("The decimal mark, if it is a comma.")] = None
    encoding: Annotated[str | None, _csv("The encoding, if it is not UTF-8.")] = None
    skip: Annotated[int | None, _csv("The number of lines above the header.")] = None
    column_names: Annotated[str | None, _csv("A,B,... for files that have no header.")] = None
    nulls: Annotated[
        list[str] | None,
        _csv("A further spelling of null. Can repeat. With '', only those given.", "--null"),
    ] = None
    date_format: Annotated[str | None, _csv("For dates that are not ISO, as %d/%m/%Y.")] = None
    time_zone: Annotated[str | None, _csv("The zone of times that end in an offset.")] = None
    keep_totals: Annotated[
        bool | None, _csv("Take a row that looks like totals for data.", "--keep-totals")
    ] = None

    def source(self, paths: Sequence[str], where: str | None) -> "CsvSource":
        from dlinear.sources.csv.fields import with_usual_nulls
        from dlinear.sources.csv.options import CsvSource

        options = self.given()
        if self.separator:
            options["separator"] = self.separator.replace(r"\t", "\t")
        options["column_names"] = names(self.column_names)
        options["nulls"] = with_usual_nulls(self.nulls or ())
        return CsvSource(paths, **options, where=where)


@dataclass(frozen=True)
class ScoringFlags(Flags):
    """The estimator's parameters that can change without a refit."""

    missing: Annotated[str | None, _model("For a null: error, drop, fill or indicate.")] = None
    unseen: Annotated[str | None, _model("For a new level: auto, null, error or reference.")] = None
    threshold: Annotated[str | None, _model("A probability, or auto, prior, f1 or youden.")] = None


@dataclass(frozen=True)
class ModelFlags(ScoringFlags):
    """Every parameter of an estimator, under its own name."""

    formula: Annotated[str | None, _model("Such as 'log(y) ~ ns(x, df=4) + g * z'.")] = None
    features: Annotated[str | None, _model("A,B,... Default: all other columns.")] = None
    exclude: Annotated[str | None, _model("A,B,... to leave out of that default.")] = None
    categorical: Annotated[str | None, _model("Further columns that are categories.")] = None
    alpha: Annotated[float | None, _model("The strength of the penalty.")] = None
    l1_ratio: Annotated[float | None, _model("0 is ridge, 1 is the lasso.")] = None
    penalty_factor: Annotated[str | None, _model("A=0,B=2,...: what alpha is multiplied by.")] = (
        None
    )
    cv: Annotated[int | None, _model("Choose alpha on this many folds.")] = None
    alphas: Annotated[str | None, _model("The alphas to choose from: 0.1,0.01.")] = None
    standardize: Annotated[bool | None, _model("Penalise scaled columns.")] = None
    fit_intercept: Annotated[bool | None, _model("Fit an intercept.")] = None
    solver: Annotated[
        str | None, _model("auto, normal, qr, newton, lbfgs or gradient_descent.")
    ] = None
    tol: Annotated[float | None, _model("The error that may remain.")] = None
    max_iter: Annotated[int | None, _model("The most steps.")] = None
    random_state: Annotated[int | None, _model("Seeds every random choice.")] = None
    cov_type: Annotated[str | None, _model("auto, classical, HC0, HC1 or HC3.")] = None
    reuse: Annotated[str | None, _model("A folder that makes the next fit quicker.")] = None
    cluster: Annotated[str | None, _model("A, A,B or A:B: what to cluster the errors by.")] = None
    absorb: Annotated[str | None, _model("A,B:C,...: effects to absorb, as after |.")] = None
    positive: Annotated[str | None, _classes("The positive class. Default: the last.")] = None
    balance: Annotated[str | None, _classes("undersample, oversample or weights.")] = None
    balance_ratio: Annotated[float | None, _classes("Minority over majority afterwards.")] = None
    prevalence: Annotated[float | None, _classes("The true share of positives.")] = None
    family: Annotated[
        str | None,
        _glm("poisson, quasipoisson, negative_binomial, gamma, tweedie, binomial or gaussian."),
    ] = None
    link: Annotated[str | None, _glm("log, identity, inverse, logit, probit or cloglog.")] = None
    power: Annotated[float | None, _glm("Tweedie's, between 1 and 2. Default: 1.5.")] = None
    theta: Annotated[float | None, _glm("The negative binomial's. Default: estimated.")] = None
    offset: Annotated[str | None, _glm("A column added to the linear predictor.")] = None
    exposure: Annotated[str | None, _glm("A column whose logarithm is added.")] = None


def _is_flags(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.annotation, type) and issubclass(parameter.annotation, Flags)


def expanding_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it: with a parameter for each field of its `Flags`."""
    own = inspect.signature(command).parameters
    types = {name: each.annotation for name, each in own.items() if _is_flags(each)}
    fields = {name: inspect.signature(kind).parameters for name, kind in types.items()}

    @wraps(command)
    def flat(**values: Any) -> None:
        for name, flags in fields.items():
            values[name] = types[name](**{flag: values.pop(flag) for flag in flags})
        command(**values)

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name in own
        for each in fields.get(name, {name: own[name]}).values()
    ]
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {each.name: each.annotation for each in parameters}
    return flat


def names(text: str | None, columns: Collection[str] = ()) -> list[str] | None:
    """The names in a list that is separated by commas. A name that holds one goes in double quotes.

    Spaces around a name are dropped, unless one of the `columns` is spelt with them.
    """
    if text is None:
        return None
    parts = next(csv.reader([text]), [])
    return [part if part in columns else part.strip() for part in parts]


def open_data(path: str, flags: CsvFlags, where: str | None) -> "ParquetTable":
    from dlinear.sources.inputs import open_files
    from dlinear.sources.parquet.table import ParquetSource

    if flags.given():
        return open_files(flags.source([path], where))
    return open_files(ParquetSource(path, where=where))


def check_outputs(overwrite: bool, data: str, report: str | None, model: str | None = None) -> None:
    """Refuse outputs before the data is opened, so that no work is wasted. Writing checks again."""
    from dlinear.runtime.footprint import Footprint
    from dlinear.runtime.output.file import MODEL_FILE, REPORT_FILE, FileOutput

    outputs = [
        FileOutput(kind, url, overwrite, inputs=Footprint.of_urls(data))
        for kind, url in ((MODEL_FILE, model), (REPORT_FILE, report))
        if url is not None
    ]
    for output in outputs:
        output.check()
    if len({output.path for output in outputs}) < len(outputs):
        raise OptionError(f"{outputs[-1].name} is another output too. Choose another name.")


def connected(
    address: str | None, *, required: bool = False
) -> AbstractContextManager["Client | None"]:
    """A client of the scheduler at the address, or of the one that Dask is configured for.

    With neither, work runs on this machine, unless a cluster is required.
    """
    import dask

    from dlinear.runtime.cluster import connect

    if address := address or dask.config.get("scheduler-address", None):
        return connect(address)
    if required:
        raise OptionError("Give the scheduler's address: --scheduler tcp://HOST:8786.")
    return nullcontext()
