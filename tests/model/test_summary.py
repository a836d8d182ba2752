"""What a summary shows."""

import numpy as np
import pandas as pd

import dlinear as dl


def test_every_feature_shows_among_600_terms():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": [f"g{i:03}" for i in range(600)] * 3, "h": ["u", "v", "v"] * 600})
    data = data.assign(h=rng.permutation(data.h), x=rng.normal(size=1800), y=rng.normal(size=1800))
    text = str(dl.LinearRegression().fit(data, "y").summary())
    rows = {line.split()[0]: line.split() for line in text.splitlines() if line}
    assert {"Intercept", "g[g001]", "h[v]", "x"} <= rows.keys()
    assert "102 more terms" in text
    assert rows["h[v]"][-1] == "1,200"
    assert "h[u] (600 rows)" in text
