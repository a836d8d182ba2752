"""A tour on real data, offline: two fits, and then a whole job. `make demo` runs it."""

from pathlib import Path

from tables import write_tables

import dlinear as dl
from dlinear.jobs.job_file import read_job
from dlinear.jobs.runner import metrics_as_text, run_job

HERE = Path(__file__).parent


def heading(text: str) -> None:
    print(f"\n== {text}\n", flush=True)


def main() -> None:
    flights = write_tables() / "flights"
    print(f"Wrote the flights that left New York in 2013, and other tables, to {flights.parent}")

    heading("Arrival delay in minutes")
    delay = dl.LinearRegression(
        formula="arr_delay ~ dep_delay + log(distance) + origin", missing="drop"
    )
    print(delay.fit(flights).summary())

    heading("More than two hours late")
    formula = "I(arr_delay > 120) ~ cut(hour, [9, 13, 18]) + log(distance) + origin"
    print(dl.LogisticRegression(formula=formula, missing="drop").fit(flights).summary())

    heading("The job rare-class.toml: split, undersample, fit and evaluate")
    job = read_job(HERE / "rare-class.toml")
    attempt = run_job(job, overwrite=True, echo=print)
    if attempt.state != "done":
        raise SystemExit(f"The job ended as {attempt.state}: {attempt.error}")
    print(f"\n{metrics_as_text(job.folder)}\n\nReport: {job.folder}/report.html")


if __name__ == "__main__":
    main()
