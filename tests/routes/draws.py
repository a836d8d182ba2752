"""From a seed, a model, its options and tables that determine all its terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy.special import expit

T = TypeVar("T")

# Seeds take these in turn, so that any run of this many has them all.
MODELS = [
    *("linear", "binary", "poisson", "multinomial", "gamma", "absorbed linear", "binomial"),
    *("negative_binomial", "binary", "tweedie", "absorbed poisson", "quasipoisson", "gaussian"),
]
LINKS = {
    "poisson": ["log", "log", "identity"],
    "quasipoisson": ["log"],
    "negative_binomial": ["log"],
    "gamma": ["log", "inverse", "identity"],
    "tweedie": ["log"],
    "binomial": ["logit", "probit", "cloglog"],
    "gaussian": ["identity", "log"],
}
FORMULAS = [
    "x + z + g",
    "x * g + z",
    "ns(x, df=3) + z + flag",
    "poly(z, 2) + x + g:flag",
    "scale(x) + qcut(z, 4) + C(g, ref='q')",
    "log(x) * z + C(month(day))",
    "0 + g + x + I(z > 0)",
    "x + cut(z, [-0.5, 0.5]) + C(firm, max_levels=6)",
]
# More than the `streaming` fixture's sample, in several of its batches.
N_TRAINING_ROWS, N_TEST_ROWS = 2400, 900


@dataclass(frozen=True)
class Draw:
    """kind, options: as in a job's [model].
    train, test: the rows to fit and to measure. others: those of another group, with unlike means.
    """

    model: str
    kind: str
    options: dict[str, Any]
    target: str | None
    weight: str | None
    train: pd.DataFrame
    test: pd.DataFrame
    others: pd.DataFrame

    @property
    def has_random_folds(self) -> bool:
        """Whether a search's folds follow how the table is cut into pieces."""
        return "cv" in self.options and "cluster" not in self.options

    @property
    def has_errors(self) -> bool:
        return not self.options.keys() & {"alpha", "cv"}


class Drawer:
    def __init__(self, seed: int) -> None:
        self.random, name = np.random.default_rng(seed), MODELS[seed % len(MODELS)]
        self.model, self.absorbs = name.removeprefix("absorbed "), name.startswith("absorbed")
        self.weight = self.pick([None, "w"]) if self.model != "binomial" else "w"
        self.options: dict[str, Any] = {"tol": 1e-11}

    def draw(self) -> Draw:
        kind = "glm" if self.model in LINKS else "linear" if self.model == "linear" else "logistic"
        if kind == "glm":
            self._choose_family()
        if kind == "logistic":
            self._choose_class_options()
        self._choose_penalty_or_errors()
        self._choose_terms()
        self.options["missing"] = self.pick(["error", "drop", "fill"])
        train, test, others = (
            self._table(n_rows, shift)
            for n_rows, shift in [(N_TRAINING_ROWS, 0), (N_TEST_ROWS, 0.1), (1500, -0.4)]
        )
        test.loc[:9, "g"] = "new"
        if self.chance(0.3):  # then some levels and classes are first met in a later piece
            train = train.sort_values(self.pick(["g", "y", "firm"]), ignore_index=True)
        target = None if "formula" in self.options else "y"
        return Draw(self.model, kind, self.options, target, self.weight, train, test, others)

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.random.integers(len(choices))]

    def chance(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def _choose_family(self) -> None:
        link = "log" if self.absorbs else self.pick(LINKS[self.model])
        self.options |= {"family": self.model, "link": link}
        if self.model == "tweedie":
            self.options["power"] = self.pick([1.2, 1.5, 1.8])
        if self.model == "negative_binomial" and self.chance(0.5):
            self.options["theta"] = 3.0
        if self.chance(0.4):
            self.options["offset"] = "o"
        if link in ("log", "cloglog") and self.chance(0.5):
            self.options["exposure"] = "years"

    def _choose_class_options(self) -> None:
        if self.chance(0.4):  # with weights, oversampling makes no random draw
            self.options["balance"] = self.pick(["weights", "oversample"][: 1 + bool(self.weight)])
            self.options["balance_ratio"] = self.pick([1.0, 0.8])
        if self.model == "multinomial":
            self.options["threshold"] = self.pick(["auto", "prior"])
            return
        self.options["threshold"] = self.pick(["auto", "prior", "f1", "youden", 0.3])
        if self.chance(0.3):
            self.options["positive"] = "no"
        if self.chance(0.2):
            self.options["prevalence"] = 0.1

    def _choose_penalty_or_errors(self) -> None:
        options = self.options
        penalties = [] if self.absorbs else ["penalty", "search"]
        choice = self.pick([*penalties, "robust", "clustered", "classical"])
        if choice in ("penalty", "search"):
            options["l1_ratio"] = self.pick([0.0, 0.5, 1.0])
            options["standardize"] = self.chance(0.8)
        if choice == "penalty":
            options["alpha"] = self.pick([1e-3, 1e-2])
        elif choice == "search" and self.chance(0.5):  # a cluster's fold follows from its name
            options |= {"cv": 3, "alphas": self.pick([4, [0.1, 0.01, 0.001]]), "cluster": ["firm"]}
        elif choice == "search":  # one alpha is plainly the best, whatever the folds
            options |= {"cv": 3, "alphas": [50.0, 0.001]}
        elif choice == "robust":
            options["cov_type"] = self.pick(["HC0", "HC1"])
        elif choice == "clustered":
            options["cluster"] = self.pick([["firm"], ["person", "firm"]])

    def _choose_terms(self) -> None:
        options = self.options
        if self.absorbs:
            effects = self.pick(["firm", "person", "firm + person", "firm:flag"])
            options["formula"] = f"y ~ {self.pick(FORMULAS[:2])} | {effects}"
        elif self.chance(0.7):
            options["formula"] = f"y ~ {self.pick(FORMULAS)}"
        else:
            options["features"] = ["x", "z", "g", "flag", "firm"][: self.pick([2, 4, 5])]
            options["categorical"] = ["firm"] * ("firm" in options["features"])

    def _table(self, n: int, shift: float) -> pd.DataFrame:
        random = self.random
        x, z, level = random.normal(size=n), random.normal(size=n), random.integers(4, size=n)
        firm, flag = random.integers(30, size=n), random.random(n) < 0.4
        rows = pd.DataFrame(
            {
                "x": 1000 + 50 * x,
                "z": (0.6 * x + 0.8 * z).astype(np.float32),
                "g": np.array(list("pqrs"))[level],
                "flag": flag,
                "day": np.datetime64("2024-01-01", "ms") + random.integers(90, size=n) * 86_400_000,
                "firm": firm,
                "person": random.integers(600, size=n).astype(str),  # some are singletons
                "o": random.uniform(0, 0.2, n),
                "years": random.uniform(0.5, 1.5, n),
                "w": random.integers(0, 5, n).astype(float),
            }
        )
        signal = 0.5 * x - 0.3 * z + 0.2 * level + 0.3 * flag + 0.2 * np.sin(firm)
        rows["y"] = self._target(np.tanh(signal / 2) + shift, rows)
        if self.options["missing"] != "error":
            for name in ["x", "g", "y"]:
                rows[name] = rows[name].mask(random.random(n) < 0.04)
        return rows

    def _target(self, signal: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
        random, model = self.random, self.model
        mean = np.exp(1 + 0.6 * signal) * (rows.years if "exposure" in self.options else 1)
        if model == "binary":
            return np.where(random.random(len(rows)) < expit(2 * signal - 1.2), "yes", "no")
        if model == "multinomial":
            utilities = np.outer(signal, [0, 2, -1]) + random.gumbel(size=(len(rows), 3))
            return np.array(["bus", "car", "walk"])[utilities.argmax(axis=1)]
        if model == "binomial":
            trials = np.maximum(rows.w, 1).astype(int)
            return random.binomial(trials, expit(1.5 * signal - 0.5)) / trials
        if model in ("poisson", "quasipoisson"):
            return random.poisson(mean)
        if model == "negative_binomial":
            return random.poisson(random.gamma(3, mean / 3))
        if model == "gamma":
            return random.gamma(8, mean / 8)
        if model == "tweedie":
            return random.gamma(2 * random.poisson(mean), 0.5)
        return mean + random.normal(size=len(rows)) * 0.3 * (2 + signal)
