"""Which weights a figure about a fitted model uses, by every route."""

from typing import Any

from dlinear.results.model import Model
from dlinear.runtime.journal import current_journal
from dlinear.sources.schema import Schema


def weights_for(model: Model, schema: Schema, sample_weight: Any) -> Any:
    """Those that are given, or else the model's own column if the data has it. "" gives none."""
    if sample_weight is None:
        is_there = model.weight in schema.types or model.weight in schema.conflicts
        return model.weight if is_there else None
    return None if isinstance(sample_weight, str) and not sample_weight else sample_weight


def weighting_note(model: Model, weight: str | None) -> str | None:
    """What to tell a reader of figures that used this column. None if no weights are involved."""
    if weight is not None:
        return f"Rows are weighted by {weight!r}{', as in training' * (weight == model.weight)}."
    if model.weight is not None:
        return f"Rows are not weighted, though in training they were, by {model.weight!r}."
    return None


def tell_weighting(model: Model, weight: str | None) -> None:
    """For a result that has no place for the note, such as a number."""
    if note := weighting_note(model, weight):
        current_journal().note(note)
