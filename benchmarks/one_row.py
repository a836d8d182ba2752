"""How long `predict_one` takes on models of four features: python -m benchmarks.one_row"""

import time

import numpy as np

import dlinear as dl
from workflows.flights import read_flights

TARGET_MS = 0.3
N_ROWS = 2_000
FEATURES = (
    "distance + hour + month + day",
    "distance + hour + carrier + origin",
    "log(distance) + hour + carrier + origin",
    "log(distance) + ns(hour, df=4) + carrier + origin",
    "log(distance) + cut(hour, [9, 13, 18]) + origin * month",
)


def main() -> None:
    flights = read_flights()
    rows = flights.sample(N_ROWS, random_state=0).to_dict("records")
    print(f"median ms (target {TARGET_MS})  99% ms  features")
    for features in FEATURES:
        formula = f"I(arr_delay > 15) ~ {features}"
        model = dl.LogisticRegression(formula=formula, missing="drop").fit(flights)
        times = []
        for row in rows:
            start = time.perf_counter()
            model.predict_one(row)
            times.append(1000 * (time.perf_counter() - start))
        median, slow = np.quantile(times, [0.5, 0.99])
        print(f"{median:22.3f}  {slow:6.3f}  {features}")


if __name__ == "__main__":
    main()
