"""Choosing the weights for `evaluate`, `score` and `margins`, and saying which were used."""

from typing import Any

from dlinear.model.model import Model
from dlinear.runtime.journal import current_journal
from dlinear.sources.schema import Schema


def weights_for(model: Model, schema: Schema, sample_weight: Any) -> Any:
    """The given weights, or else the model's own column if the data has it. "" means none."""
    if sample_weight is None:
        is_there = model.weight in schema.types or model.weight in schema.conflicts
        return model.weight if is_there else None
    return None if isinstance(sample_weight, str) and not sample_weight else sample_weight


def weighting_note(model: Model, weight: str | None) -> str | None:
    """A sentence on how the rows were weighted; None if neither they nor the fit had weights."""
    if weight is not None:
        return f"Rows are weighted by {weight!r}{', as in training' * (weight == model.weight)}."
    if model.weight is not None:
        return f"Rows are not weighted, though in training they were, by {model.weight!r}."
    return None


def log_weighting(model: Model, weight: str | None) -> None:
    """Log the note, for a result that has no place for it, such as a number."""
    if note := weighting_note(model, weight):
        current_journal().note(note)
