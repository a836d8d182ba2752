"""Real embeddings: WordNet's definitions, each with one of its lexicographers' 45 topics.

The text is WordNet 3.0, copyright 2006 Princeton University, from Debian's package wordnet-base.
The model is all-MiniLM-L6-v2 of Sentence Transformers, in its ONNX form from huggingface.co.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.tables import Unavailable, write_files

_WORDNET = Path("/usr/share/wordnet")
_MODEL = "Xenova/all-MiniLM-L6-v2"
_BATCH_TEXTS, _MOST_TOKENS, _FILE_ROWS = 128, 64, 10_000


def write_glosses(n_rows: int, folder: Path) -> None:
    """A seeded draw of the 117,659, with the columns `text`, `embedding` and `label`."""
    if not _WORDNET.exists():
        raise Unavailable("its text comes from Debian's package wordnet-base")
    every = list(_glosses())
    drawn = np.random.default_rng(0).permutation(len(every))[:n_rows]
    texts, topics = zip(*map(every.__getitem__, drawn), strict=True)
    vectors = _embedded(list(texts))
    embedding = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    rows = pa.table({"text": texts, "embedding": embedding, "label": topics})
    write_files(rows, folder / "part", _FILE_ROWS)


def _glosses() -> Iterator[tuple[str, int]]:
    """Each definition without its examples, and its topic."""
    for file in sorted(_WORDNET.glob("data.*")):
        for line in file.read_text().splitlines():
            if not line.startswith(" "):  # the licence is indented
                yield line.partition("| ")[2].partition('; "')[0].strip(), int(line.split()[1])


def _embedded(texts: list[str]) -> np.ndarray:
    """The mean over each text's tokens, scaled to unit length."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Padding, Tokenizer, Truncation

    model = InferenceSession(hf_hub_download(_MODEL, "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json")).compile()
    encode = partial(tokenizer.encode_batch, padding=Padding(), truncation=Truncation(_MOST_TOKENS))
    order, sums = np.argsort(list(map(len, texts))), []  # like lengths need little padding
    for start in range(0, len(texts), _BATCH_TEXTS):
        encoded = encode([texts[i] for i in order[start : start + _BATCH_TEXTS]])
        ids = np.array([each.ids for each in encoded])
        mask = np.array([each.attention_mask for each in encoded])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums.append(np.einsum("ntk,nt->nk", model.run(None, inputs)[0], mask))
    vectors = np.concatenate(sums)[order.argsort()]
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
