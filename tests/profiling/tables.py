"""A table of loans with every kind of trouble."""

from decimal import Decimal

import numpy as np
import pandas as pd
from scipy.special import expit

FLAGS = {
    "row": "id",
    "serial": "id",
    "long key": "id",
    "customer_id": "id",
    "token": "id",
    "comment": "free text",
    "country": "constant",
    "nothing": "empty",
    "recovered": "leak",
    "closed": "leak",
    "status": "leak",
}


def loans(n=4000, seed=0):
    random = np.random.default_rng(seed)
    rate, grade = random.normal(size=n), random.integers(0, 4, n)
    bad = random.random(n) < expit(-3.6 + rate + 0.3 * grade)
    days = pd.to_timedelta(random.integers(0, 900 * 24, n), unit="h")

    def with_gaps(values, share):
        return pd.Series(values).mask(random.random(n) < share)

    return pd.DataFrame(
        {
            "row": np.arange(n),
            "serial": 10**18 + random.permutation(n),
            "long key": random.integers(10**11, 10**12, n),
            "customer_id": random.integers(0, 10**5, n),
            "token": [f"secret{x:x}" for x in random.integers(0, 2**60, n)],
            "comment": [f"my secret plan no. {x}" for x in random.integers(0, 10**6, n)],
            "country": "FR",
            "nothing": np.nan,
            "recovered": bad * (random.random(n) < 0.4) * random.lognormal(6, 1, n),
            "closed": np.where(bad, np.nan, random.normal(size=n)),
            "status": np.where(bad & (random.random(n) < 0.5), "lost", random.choice([*"ab"], n)),
            "rate": rate,
            "grade": np.array(["A", "B", "<b>C", "D"])[grade],
            "income": random.lognormal(11, 0.6, n).astype(int),
            "price": random.integers(100_000, 900_000, n),
            "it's `odd` $(x)": with_gaps(random.normal(size=n), 0.2),
            "in": with_gaps(random.random(n) < 0.3, 0.1).astype("boolean"),
            "ratio": np.where(random.random(n) < 0.05, np.inf, random.random(n)),
            "few gaps": pd.Series(random.random(n)).mask(~bad & (np.arange(n) < 3)),
            "ticked": with_gaps(np.ones(n), 0.5),
            "town": with_gaps([f"t{x}" for x in random.zipf(1.4, n)], 0.05),
            "shop_id": random.integers(0, 12, n),
            "fee": [Decimal(int(x)) / 100 for x in random.integers(0, 500, n)],
            "opened": with_gaps(pd.Timestamp("2020-01-01") + days, 0.05),
            "bad": bad.astype(int),
        }
    )
