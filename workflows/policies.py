"""Write a simulated motor portfolio as Parquet: python workflows/policies.py [FOLDER]"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

DEFAULT_FOLDER = Path(__file__).parent / "data" / "policies"
# How many times the claim rate of the countryside each district has.
DISTRICTS = {"country": 1.0, "suburb": 1.25, "town": 1.4, "urban": 1.9}


def simulate_policies(n_rows: int = 200_000) -> pd.DataFrame:
    """Young drivers and strong cars claim more often. `cost` is the sum of a policy's claims."""
    random = np.random.default_rng(0)
    policies = pd.DataFrame(
        {
            "policy": np.arange(n_rows),
            "age": random.integers(18, 86, n_rows),
            "power": random.lognormal(4.4, 0.3, n_rows).round(),
            "district": random.choice(list(DISTRICTS), n_rows),
            "years": random.uniform(0.02, 1.5, n_rows).clip(max=1).round(3),
        }
    )
    youth = 1 + 2 * np.exp((18 - policies["age"]) / 6)
    rate = 0.05 * youth * (policies["power"] / 80) ** 0.5 * policies["district"].map(DISTRICTS)
    claims = random.poisson(rate * policies["years"])
    return policies.assign(claims=claims, cost=random.gamma(2 * claims, 900).round(2))


def write_policies(folder: Path = DEFAULT_FOLDER) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    simulate_policies().to_parquet(folder / "policies.parquet", index=False)
    return folder


if __name__ == "__main__":
    write_policies(*map(Path, sys.argv[1:2]))
