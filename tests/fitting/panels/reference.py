"""Seeded panels, and fits by indicators that share no code with dlinear."""

import numpy as np
import pandas as pd
import statsmodels.api as sm


def random_panel(seed, n_rows=1200, n_workers=150, n_firms=25, moves=0.3):
    """Unbalanced and shuffled, with singletons, and with workers whose counts are all zero."""
    rng = np.random.default_rng(seed)
    worker = (n_workers * rng.random(n_rows) ** 2.5).astype(int)
    home = rng.integers(n_firms, size=n_workers)[worker]
    firm = np.where(rng.random(n_rows) < moves, rng.integers(n_firms, size=n_rows), home)
    year = rng.integers(2000, 2006, n_rows)
    effect = rng.normal(size=n_workers)[worker] + rng.normal(size=n_firms)[firm] / 2
    x1, x2 = rng.normal(size=(2, n_rows)) + effect / 2
    g = rng.choice(list("abc"), n_rows)
    mean = 0.5 * x1 - 0.3 * x2 + 0.4 * (g == "b") + effect + (year - 2003) / 10
    return pd.DataFrame(
        {
            "worker": worker,
            "firm": [f"firm {each}" for each in firm],
            "region": firm // 3,
            "year": year,
            "x1": x1,
            "x2": x2,
            "g": g,
            "w": rng.uniform(0.5, 2, n_rows),
            "y": mean + rng.normal(size=n_rows) * (1 + np.abs(x1) / 2),
            "n": rng.poisson(np.exp(mean - 0.5)),
        }
    )


def groups_of(frame, effect):
    return frame.groupby(effect.split(":"), dropna=False).ngroup()


def rows_that_count(frame, effects, counts=None):
    while True:
        kept = np.ones(len(frame), bool)
        for groups in (groups_of(frame, effect) for effect in effects):
            kept &= groups.groupby(groups).transform("size") > 1
            if counts:
                kept &= frame[counts].groupby(groups).transform("sum") > 0
        if kept.all():
            return frame
        frame = frame[kept]


def with_indicators(frame, columns, effects):
    """The columns, and then a basis for the span of the effects' indicators."""
    indicators = np.hstack([pd.get_dummies(groups_of(frame, each)) for each in effects])
    values, vectors = np.linalg.eigh(indicators.T @ (1.0 * indicators))
    return np.column_stack([frame[columns], indicators @ vectors[:, values > 1e-8]])


def by_indicators(frame, target, columns, effects, weight=None, family=None, **options):
    design = with_indicators(frame, columns, effects)
    weights = np.ones(len(frame)) if weight is None else frame[weight]
    if family is None:
        return sm.WLS(frame[target], design, weights).fit(**options)
    return sm.GLM(frame[target], design, family, var_weights=weights).fit(tol=1e-13, **options)


def clustered(scores, bread, frame, columns):
    """The sandwich, before any correction for small samples."""
    ways = [(1, [name]) for name in columns] + [(-1, columns)] * (len(columns) - 1)
    meat = 0
    for sign, names in ways:
        sums = pd.DataFrame(scores).groupby(frame.groupby(names).ngroup().to_numpy()).sum()
        meat = meat + sign * (sums.T @ sums).to_numpy()
    return bread @ meat @ bread
