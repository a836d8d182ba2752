"""The page of a profile. Each column is a small table of bins with a bar for each, since a page may
have hundreds and Matplotlib is too slow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dlinear.expressions.kinds import Kind
from dlinear.expressions.texts import UUID_TYPE
from dlinear.model.rendering import Section, printable, render, rounded, shortened
from dlinear.profiling.findings import Finding
from dlinear.profiling.strength import quantile_starts
from dlinear.sources.levels import Level
from dlinear.stats.arrays import Floats, Ints, ratio

_MOST_DRAWN = 600
_N_BINS = 10
# A level with fewer rows is not named, since it could point to a row.
_FEWEST_ROWS = 5
_N_COLOURS = 6
_WIDTH = 110  # pixels


def report_page(
    section: Section, target: str | None, findings: Sequence[Finding], positive: Level
) -> str:
    """positive: of two classes, the one whose share is drawn."""
    drawn = [each for each in findings if each.flag in ("", "leak") and each.is_readable]
    drawn.sort(key=lambda each: -np.nan_to_num(each.strength))
    classes = findings[0].outcome.classes if findings else ()
    caption = "its share of the rows"
    if findings and findings[0].outcome.varies:
        caption = f"the mean of {target!r}, from that of all the rows"
        if classes:
            caption = f"the share of {positive!r}" if len(classes) == 2 else "the classes' shares"
    keys = [shortened(label) for label in classes] if len(classes) > 2 else []
    if len(keys) > _N_COLOURS:
        keys[_N_COLOURS - 1 :] = ["others"]
    return render(
        "profile.html",
        package=__package__,
        title=section.title,
        section=section,
        caption=caption,
        keys=keys,
        panels=[_panel(each, positive) for each in drawn[:_MOST_DRAWN]],
        n_hidden=len(drawn[_MOST_DRAWN:]),
        width=_WIDTH,
    )


def _panel(finding: Finding, positive: Level) -> dict[str, Any]:
    title, facts = printable(finding.name), [finding.flag]
    if not np.isnan(finding.strength):
        facts.insert(0, f"strength {finding.strength:.3f}")
    if best := [part for part in finding.parts.values() if part.strength == finding.strength]:
        finding, title = best[0], f"{best[0].name}({title})"
    places, labels = _ranges(finding) if finding.is_ordered else _levels(finding)
    sums = np.zeros((len(labels), 1 + finding.outcomes.shape[1]))
    np.add.at(sums, places, np.column_stack([finding.rows, finding.outcomes]))
    rows = sums[:, 0]
    texts, spans = _bars(finding, rows, sums[:, 1:], positive)
    spans = np.nan_to_num(_WIDTH * spans).round().astype(int).tolist()
    bars = [
        {"label": labels[i], "rows": f"{rows[i]:,.0f}", "text": texts[i], "spans": spans[i]}
        for i in np.roll(np.arange(len(rows)), -1)  # the missing values come last
        if rows[i]
    ]
    return {"title": title, "facts": ", ".join(filter(None, facts)), "bars": bars}


def _ranges(finding: Finding) -> tuple[Ints, list[str]]:
    """The bar of each bin, and the label of each bar."""
    rows, (lows, highs) = finding.rows, finding.sums.bins.edges
    if len(lows) <= 12:
        starts = np.arange(len(rows))
    elif finding.outcome.varies:
        starts = quantile_starts(rows, _N_BINS)
    else:  # equal widths show the distribution
        ends = lows[np.searchsorted(np.cumsum(rows[1:]) / rows[1:].sum(), [0.01, 0.99])]
        shares = np.arange(1, _N_BINS) / _N_BINS
        cuts = ends[0] * (1 - shares) + ends[1] * shares
        starts = np.unique([0, 1, *(1 + np.searchsorted(lows, cuts).clip(max=len(lows) - 1))])
    extent = finding.sums.extent
    edges = np.array([lows[starts[1:] - 1], highs[np.append(starts[2:], len(rows)) - 2]])
    edges = np.where(np.abs(edges) < 1e-290, 0.0, edges).clip(extent.low, extent.high)
    for digits in (3, 6, 12):
        texts = [[_text(finding, x, digits) for x in pair] for pair in edges.T.tolist()]
        labels = [" to ".join(dict.fromkeys(pair)) for pair in texts]
        if len(set(labels)) == len(labels):
            break
    return np.searchsorted(starts, np.arange(len(rows)), side="right") - 1, ["missing", *labels]


def _text(finding: Finding, number: float, digits: int) -> str:
    if finding.kind is not Kind.TIME:
        return rounded(number, digits)
    text = str(finding.value(number)).removeprefix("0 days ")
    return text[: 10 if digits == 3 and "-" in text else 19].partition(".")[0]


def _levels(finding: Finding) -> tuple[Ints, list[str]]:
    """As `_ranges`, with a bar for each of the commonest levels and one for the others."""
    rows, names = finding.rows, finding.sums.labels
    common = np.argsort(-rows[1:], kind="stable")[:_N_BINS]
    common = common[rows[1:][common] >= _FEWEST_ROWS]
    labels = []
    if names is not None and finding.dtype != UUID_TYPE:
        labels = [shortened(name.decode(errors="replace")) for name in names[common]]
    places = np.full(len(rows), 1 + len(labels))
    places[0], places[1 + common[: len(labels)]] = 0, 1 + np.arange(len(labels))
    return places, ["missing", *labels, f"{finding.distinct - len(labels):,} other levels"]


def _bars(
    finding: Finding, rows: Floats, outcomes: Floats, positive: Level
) -> tuple[list[str], Floats]:
    """Each bar's figure, and the two ends of each of its colours, from 0 to 1."""
    outcome = finding.outcome
    if outcome.varies and not outcome.classes:
        gaps = ratio(outcomes[:, 1], outcomes[:, 0])
        ends = 0.5 + ratio(gaps, 2 * np.nanmax(np.abs(gaps)))
        texts = [rounded(outcome.mean + gap) for gap in gaps.tolist()]
        return texts, np.stack([np.full(len(ends), 0.5), ends], -1)[:, None]
    weights = outcomes.sum(axis=1, keepdims=True)
    if len(outcome.classes) > 2:
        edges = np.pad(np.cumsum(ratio(outcomes, weights), axis=1), ((0, 0), (1, 0)))
        edges = np.delete(edges, np.s_[_N_COLOURS:-1], axis=1)
        return [""] * len(rows), np.stack([edges[:, :-1], edges[:, 1:]], -1)
    shares = rows / rows.sum()
    if outcome.varies:
        shares = ratio(outcomes, weights)[:, outcome.classes.index(positive)]
    texts = ["" if np.isnan(share) else f"{100 * share:.3g}%" for share in shares]
    return texts, np.outer(ratio(shares, float(np.nanmax(shares))), [0, 1])[:, None]
