"""Compare the remedies for a rare class on held-out flights: python -m benchmarks.remedies"""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dlinear as dl
from benchmarks.markdown import markdown_table
from workflows.flights import write_flights

FEATURES = ["hour", "distance", "carrier", "origin", "month"]
TARGET = "late"
METRICS = {
    "precision": "precision",
    "recall": "recall",
    "F1": "f1",
    "ROC AUC": "roc_auc",
    "log loss": "log_loss",
}


def compare(flights: Path) -> str:
    frame = dl.read_parquet(flights, [*FEATURES, TARGET]).dropna()
    train, test = dl.stratified_split(frame, TARGET, test_size=0.2)
    held_out = test.compute()
    rate, rows = held_out[TARGET].mean(), []
    for remedy, model in _fits(train):
        metrics = model.evaluate(held_out, TARGET).metrics
        probability = model.predict_frame(held_out)["probability"].mean().compute()
        figures = [probability, rate, model.threshold_, *map(metrics.get, METRICS.values())]
        rows.append([remedy, model.n_passes_, *(f"{figure:.4f}" for figure in figures)])
    header = ["remedy", "passes", "mean probability", "true rate", "threshold", *METRICS]
    return markdown_table(header, rows)


def _fits(train: Any) -> Iterator[tuple[str, dl.LogisticRegression]]:
    def fit(rows: Any, **options: Any) -> dl.LogisticRegression:
        model = dl.LogisticRegression(features=FEATURES, categorical=["month"], **options)
        return model.fit(rows, TARGET)

    yield "none", fit(train)
    for rule in ("prior", "f1", "youden"):
        yield f'`threshold="{rule}"`', fit(train, threshold=rule)
    for method in ("undersample", "oversample", "weights"):
        yield f'`balance="{method}"`', fit(train, balance=method)
    yield "`dl.undersample`, uncorrected", fit(dl.undersample(train, TARGET))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        print(compare(write_flights(Path(folder))))
