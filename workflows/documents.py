"""Write simulated documents as Parquet: python workflows/documents.py [FOLDER]"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

DEFAULT_FOLDER = Path(__file__).parent / "data" / "documents"
TOPICS = ("art", "business", "food", "health", "law", "science", "sport", "travel")
_N_WORDS, _LENGTH, _SIZE = 2_000, 30, 64


def simulate_documents(n_rows: int = 50_000) -> pd.DataFrame:
    """Each topic favours some words. An embedding is the mean of its words' random vectors."""
    random = np.random.default_rng(0)
    shares = random.lognormal(0, 0.5, (len(TOPICS), _N_WORDS)) / np.arange(10, _N_WORDS + 10)
    topics, words = random.integers(len(TOPICS), size=n_rows), np.empty((n_rows, _LENGTH), int)
    for topic, own in enumerate(shares):
        rows = topics == topic
        words[rows] = random.choice(_N_WORDS, (rows.sum(), _LENGTH), p=own / own.sum())
    vectors = random.standard_normal((_N_WORDS, _SIZE), np.float32)
    return pd.DataFrame(
        {
            "id": np.arange(n_rows),
            "text": [" ".join(f"word{word}" for word in row) for row in words],
            "embedding": [vectors[row].mean(axis=0) for row in words],
            "tags": [[f"tag{word}" for word in row[:3]] for row in words],
            "source": random.choice(["blog", "forum", "news"], n_rows),
            "topic": np.array(TOPICS)[topics],
        }
    )


def write_documents(folder: Path = DEFAULT_FOLDER) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    simulate_documents().to_parquet(folder / "documents.parquet", index=False)
    return folder


if __name__ == "__main__":
    write_documents(*map(Path, sys.argv[1:2]))
