"""scikit-learn-intelex's incremental least squares, which streams the table as dlinear does."""

from contextlib import nullcontext

from sklearnex.linear_model import IncrementalLinearRegression

from benchmarks.contestants import Outcome, Stopwatch, named
from benchmarks.loading import load
from benchmarks.workload import Workload

SETTINGS = (
    "IncrementalLinearRegression, given one file at a time; both decoding and arithmetic use every "
    "core; no finiteness checks; no standard errors"
)

engine = nullcontext


def run(workload: Workload, stopwatch: Stopwatch) -> Outcome:
    model = IncrementalLinearRegression(copy_X=False)
    for file in workload.table.files:
        loaded = load(workload, [file])
        model.partial_fit(loaded.numeric, loaded.target, check_input=False)
    coefficients = named(workload.table.features, model.intercept_, model.coef_)  # solved here
    return Outcome(coefficients, n_passes=1)
