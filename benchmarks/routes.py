"""Time each feature through Python, the command line and a job: python -m benchmarks.routes

The table is unlike those of the other benchmarks: narrow types, nulls, a decimal, a timestamp,
short row groups and zstd. Everything runs with its defaults on this machine's cores.
"""

import json
import os
import re
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import fsspec.config
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import dlinear as dl
from benchmarks.markdown import markdown_table
from benchmarks.store import serving
from benchmarks.suites.stores import USUAL

HOME = Path(__file__).parent
PAGE = HOME.parent / "docs" / "performance.md"
SIZES = 2_000, 4_000_000
_FILE_ROWS, _GROUP_ROWS = 330_000, 20_000
_PLACE = re.compile(r"(<!-- routes -->\n).*?(<!-- end -->)", re.DOTALL)

NUMBERS = "amount + age + items + discount + member + " + " + ".join(f"s{j}" for j in range(8))
TERMS = f"{NUMBERS} + region + channel + product"
CURVES = "ns(amount, df=5) + log(age) * channel + cut(items, [2, 5]) + C(month(placed)) + region"
SMOOTHS = "s(amount) + increasing(s(age)) + region + (1 | store)"
RETURNS = {"formula": f"returned ~ {TERMS}"}
FITS: dict[str, tuple[str, dict[str, Any]]] = {
    "Linear": ("linear", {"formula": f"spend ~ {TERMS}"}),
    "Linear, nulls filled": ("linear", {"formula": f"spend ~ {TERMS}", "missing": "fill"}),
    "Splines, dates and interactions": ("linear", {"formula": f"spend ~ {CURVES}"}),
    "Lasso search, linear": ("linear", {"formula": f"spend ~ {TERMS}", "cv": 5, "l1_ratio": 1}),
    "Clustered errors": ("linear", {"formula": f"spend ~ {NUMBERS}", "cluster": "customer"}),
    "Absorbed effects": ("linear", {"formula": f"spend ~ {NUMBERS} | customer + store"}),
    "400 groups, linear": ("linear", {"formula": f"spend ~ {NUMBERS}", "by": "store"}),
    "Logistic": ("logistic", RETURNS),
    "Logistic, robust errors": ("logistic", RETURNS | {"cov_type": "HC1"}),
    "Undersampled, F1 threshold": (
        "logistic",
        RETURNS | {"balance": "undersample", "threshold": "f1"},
    ),
    "Ridge search, logistic": ("logistic", {"formula": f"returned ~ {NUMBERS} + region", "cv": 5}),
    "12 groups, logistic": ("logistic", {"formula": f"returned ~ {NUMBERS}", "by": "region"}),
    "Five classes": ("logistic", {"formula": f"grade ~ {NUMBERS} + region"}),
    "Smooths and a random effect, logistic": ("logistic", {"formula": f"returned ~ {SMOOTHS}"}),
    "A random effect of customers, linear": (
        "linear",
        {"formula": f"spend ~ {NUMBERS} + (1 | customer)"},
    ),
    "Poisson with exposure": ("glm", {"formula": f"visits ~ {TERMS}", "exposure": "weeks"}),
    "Negative binomial": ("glm", {"formula": f"visits ~ {TERMS}", "family": "negative_binomial"}),
}


class Routes(NamedTuple):
    """Each is given a scratch folder, and Python's also the table. None where there is no route."""

    python: Callable[[str, Path], object]
    command: Callable[[Path], object] | None = None
    job: Callable[[Path], object] | None = None


def features(data: Path) -> Iterator[tuple[str, Routes]]:
    for name, (kind, options) in FITS.items():
        yield name, _fitting(kind, {"missing": "drop"} | options, data)
    csv, options = data.with_suffix(".csv"), RETURNS | {"missing": "drop"}
    from_csv = _fitting("logistic", options, csv)
    # A process converts a file only once, unless it has changed.
    yield (
        "Logistic, from CSV",
        from_csv._replace(
            python=lambda data, out: (csv.touch(), from_csv.python(f"{data}.csv", out))
        ),
    )

    model, saved = dl.LogisticRegression(**options).fit(data), data.with_suffix(".json")
    model.save(saved, overwrite=True)
    job = partial(_job, "logistic", options, data)
    yield (
        "Metrics by segment, and the report",
        Routes(
            lambda data, out: model.evaluate(data, by="region").save_report(out / "r.html"),
            lambda out: _run("evaluate", saved, data, "--by=region", "--report", out / "r.html"),
            partial(job, sections={"split": {"test_size": 0.2}, "evaluate": {"by": "region"}}),
        ),
    )
    for name, extra in (("Scoring", {}), ("Scoring with intervals", {"interval": "confidence"})):
        flags = ["--keep=customer", *_flags(extra)]
        yield (
            name,
            Routes(
                lambda data, out, extra=extra: model.predict_to_parquet(
                    data, out / "scored", keep=["customer"], **extra
                ),
                lambda out, flags=flags: _run("predict", saved, data, "--out", out / "s", *flags),
                partial(job, sections={"score": {"keep": ["customer"], **extra}}),
            ),
        )
    yield "Explanations", Routes(lambda data, out: model.explain(data).to_parquet(out / "why"))
    yield "Marginal effects", Routes(lambda data, out: model.margins(data))
    export = "export", saved, "--sql=duckdb", "--table=orders"
    yield "SQL", Routes(lambda data, out: model.to_sql("orders"), lambda out: _run(*export))
    for name, python, command, sections in (
        (
            "Profile, and its report",
            lambda data, out: dl.profile(data, "returned").save_report(out / "p.html"),
            lambda out: _run("profile", data, "--target=returned", "--report", out / "p.html"),
            {"profile": {}},
        ),
        (
            "Five folds, logistic",
            lambda data, out: dl.cross_validate(model, data),
            lambda out: _run("cross-validate", data, saved),
            {"cross_validate": {"cv": 5}},
        ),
        (
            "Drift",
            lambda data, out: model.drift(data, data),
            lambda out: _run("drift", saved, data, "--reference", data),
            {"score": {"drift": True}},
        ),
        (
            "Residuals",
            lambda data, out: model.residuals_to_parquet(data, out / "r"),
            lambda out: _run("residuals", saved, data, "--out", out / "r"),
            {"residuals": {}},
        ),
    ):
        yield name, Routes(python, command, partial(job, sections=sections))


def _fitting(kind: str, options: dict[str, Any], data: Path) -> Routes:
    estimators = {"linear": dl.LinearRegression, "logistic": dl.LogisticRegression, "glm": dl.GLM}
    searches = {"linear": dl.LinearRegressionCV, "logistic": dl.LogisticRegressionCV}
    own = {name: value for name, value in options.items() if name != "by"}
    estimator = (searches if "cv" in options else estimators)[kind](**own)
    fit = partial(dl.fit_by, estimator, by=options["by"]) if "by" in options else estimator.fit
    return Routes(
        lambda data, out: fit(data),
        lambda out: _run("fit", kind, data, "--out", out / "model.json", *_flags(options)),
        partial(_job, kind, options, data, sections={}),
    )


def _flags(options: dict[str, Any]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def _job(kind: str, options: dict[str, Any], data: Path, out: Path, sections: dict) -> None:
    sections = {"data": {"path": str(data)}, "model": {"kind": kind, **options}, **sections}
    lines = []
    for section, keys in sections.items():
        lines += [f"[{section}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
    (out / "job.toml").write_text("\n".join(['output = "out"', *lines]))
    _run("run", out / "job.toml")


def _run(*arguments: object) -> None:
    command = [sys.executable, "-m", "dlinear", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    # 3 is a fit that has not converged, as one of 300 levels on the small table may not.
    if done.returncode not in (0, 3):
        raise RuntimeError(done.stderr)


def orders(n_rows: int) -> pa.Table:
    random = np.random.default_rng(0)

    def text(prefix: str, n_levels: int) -> tuple[pa.Array, np.ndarray]:
        shares = 1 / np.arange(3, n_levels + 3)
        codes = random.choice(n_levels, n_rows, p=shares / shares.sum())
        names = pa.array([f"{prefix} {code}" for code in range(n_levels)])
        return names.take(codes), random.normal(0, 0.3, n_levels)[codes]

    scores = random.standard_normal((8, n_rows), np.float32)
    amount, age = random.lognormal(3, 1, n_rows), random.integers(18, 90, n_rows, np.int16)
    texts = {name: text(name, n) for name, n in (("region", 12), ("channel", 4), ("product", 300))}
    signal = scores.T @ np.linspace(-0.4, 0.3, 8) + 0.2 * np.log(amount) - age / 90
    signal += sum(effect for _, effect in texts.values())
    weeks, seconds = random.uniform(1, 52, n_rows), np.linspace(1.70e9, 1.76e9, n_rows)
    grades = np.digitize(signal + random.logistic(size=n_rows), [-2, -0.5, 0.5, 2])
    return pa.table(
        {
            "placed": pa.array(seconds.astype("datetime64[s]")),
            "customer": random.integers(n_rows // 12, size=n_rows) * 7919,
            "store": random.integers(min(400, n_rows // 100), size=n_rows, dtype=np.int32),
            "amount": amount.astype(np.float32),
            "age": pa.array(age, mask=random.random(n_rows) < 0.03),
            "items": random.integers(1, 9, n_rows, np.int8),
            "discount": pa.array(random.integers(50, size=n_rows) / 100).cast(pa.decimal128(4, 2)),
            "member": random.random(n_rows) < 0.3,
            **{f"s{j}": each for j, each in enumerate(scores)},
            **{name: values for name, (values, _) in texts.items()},
            "weeks": weeks,
            "spend": 20 + 5 * signal + random.normal(0, 4, n_rows),
            "returned": signal + random.logistic(size=n_rows) > 3.8,
            "grade": pa.array(list("ABCDE")).take(grades),
            "visits": random.poisson(
                weeks / 30 * np.exp(signal / 2) * random.gamma(2, 0.5, n_rows)
            ),
        }
    )


def _written(folder: Path, n_rows: int) -> Path:
    if not folder.with_suffix(".csv").exists():
        table = orders(n_rows)
        folder.mkdir(parents=True, exist_ok=True)
        for start in range(0, n_rows, _FILE_ROWS):
            path = folder / f"{start:08}.parquet"
            pq.write_table(table.slice(start, _FILE_ROWS), path, _GROUP_ROWS, compression="zstd")
        pyarrow.csv.write_csv(table, unfinished := folder.with_suffix(".unfinished"))
        unfinished.rename(folder.with_suffix(".csv"))
    return folder


def _seconds(route: Callable[[Path], object] | None, n_runs: int = 1) -> str:
    """The last of some runs. Python's first one imports and loads what the feature needs."""
    if route is None:
        return ""
    for _ in range(n_runs):
        with TemporaryDirectory() as scratch:
            start = perf_counter()
            route(Path(scratch))
            seconds = perf_counter() - start
    return f"{seconds:.2f}" if seconds < 1 else f"{seconds:.1f}"


@contextmanager
def _in_a_store(data: Path) -> Iterator[str]:
    """The table's address in a store on loopback, which every S3 client of this process uses."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with serving(HOME, **vars(USUAL)) as store:
        fsspec.config.conf["s3"] = store.storage_options
        yield store.url(data)


def _timed(
    n_rows: int, pattern: str, is_first: bool, is_last: bool
) -> Iterator[tuple[str, list[str]]]:
    """Each feature's times. The last size is also timed from a store."""
    data = _written(HOME / "data" / f"orders-{n_rows}", n_rows)
    with _in_a_store(data) as url:
        for name, (python, *others) in features(data):
            if fnmatch(name, pattern):
                times = [_seconds(partial(python, str(data)), 1 + is_first), *map(_seconds, others)]
                yield name, [*times, _seconds(partial(python, url))] if is_last else times


def main() -> None:
    parser = ArgumentParser("python -m benchmarks.routes", description=__doc__)
    parser.add_argument("--only", metavar="PATTERN", help="time these, and leave the docs alone")
    parser.add_argument("--rows", type=int, nargs="+", help="the same, at other sizes")
    asked = parser.parse_args()
    sizes, rows = asked.rows or SIZES, dict[str, list[str]]()
    for n_rows in sizes:
        for name, times in _timed(
            n_rows, asked.only or "*", n_rows == sizes[0], n_rows == sizes[-1]
        ):
            rows.setdefault(name, []).extend(times)
            print(name, *rows[name], sep=" | ", file=sys.stderr, flush=True)
    header = [name for n in sizes for name in (f"{n:,} rows: Python", "Command", "Job")]
    lines = ([name, *times] for name, times in rows.items())
    table = markdown_table(["Seconds", *header, "Python, from a store"], lines)
    print(table)
    if not (asked.only or asked.rows):
        PAGE.write_text(_PLACE.sub(lambda at: f"{at[1]}{table}\n{at[2]}", PAGE.read_text()))


if __name__ == "__main__":
    main()
