"""How many predictions are null, met an unseen level, or are out of range."""

from collections import Counter
from typing import NamedTuple

from dlinear.errors import PredictionWarning
from dlinear.runtime.journal import current_journal

ROWS, NULLS, OUT_OF_RANGE = "rows", "nulls", "out of range"
_MAX_SHOWN = 12
UNSEEN_CAUSE = "not met in training"


class Cause(NamedTuple):
    """reason: what the rows have, such as "a missing value in 'x'".
    is_null: whether it made the prediction null.
    """

    reason: str
    is_null: bool


# Rows by `Cause`, of which a row may have several; and all the `ROWS`, `NULLS` and `OUT_OF_RANGE`.
Counts = Counter[Cause | str]


def report(counts: Counts) -> None:
    """Tell the user, unless every prediction is an ordinary one."""
    sentences = [nulls_in_words(counts)] if counts[NULLS] else []
    if causes := _listed(counts, is_null=False):
        some = "The row was" if counts[ROWS] == 1 else f"Some of the {counts[ROWS]:,} rows were"
        sentences.append(f"{some} scored with no effect for an unseen level: {causes}.")
    if n_outside := counts[OUT_OF_RANGE]:
        sentences.append(
            f"{n_outside:,} of {counts[ROWS]:,} predictions {'is' if n_outside == 1 else 'are'} "
            "outside the family's range, as a probability above 1 or a negative count is. The "
            "family's default link keeps predictions in range."
        )
    if sentences:
        current_journal().warn(" ".join(sentences))


def nulls_in_words(counts: Counts) -> str:
    causes = _listed(counts, is_null=True) or "the model has no estimate for their values"
    verb = "is" if counts[NULLS] == 1 else "are"
    return f"{counts[NULLS]:,} of {counts[ROWS]:,} predictions {verb} null: {causes}."


def report_if_all_null(counts: Counts) -> None:
    """From a task of lazy scoring. The text has no counts, so that Python shows it only once."""
    if not 0 < counts[NULLS] == counts[ROWS]:
        return
    from distributed import warn  # on a worker, it warns in the client's process

    causes = [each for each, _ in counts.most_common() if isinstance(each, Cause) and each.is_null]
    why = "".join(f" Rows have {each.reason}." for each in causes[:1])
    warn(f"All the predictions of a partition are null.{why}", PredictionWarning)


def _listed(counts: Counts, is_null: bool) -> str:
    parts = [
        f"{n:,} {'row has' if n == 1 else 'rows have'} {cause.reason}"
        for cause, n in counts.most_common()
        if isinstance(cause, Cause) and cause.is_null == is_null and n
    ]
    rest = [f"and {len(parts) - _MAX_SHOWN:,} more causes"] if len(parts) > _MAX_SHOWN else []
    return "; ".join(parts[:_MAX_SHOWN] + rest)
