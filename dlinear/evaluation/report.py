"""One HTML page for whoever must review a model. It needs no other file and runs no script."""

from typing import Any

from dlinear.evaluation.drawings import FRAME, drawn
from dlinear.evaluation.metrics import Chapter, Metrics, printed_metrics
from dlinear.evaluation.partial_effects import partial_effects
from dlinear.evaluation.tallies import MOST_COUNTED_IN_FULL
from dlinear.model.inflation import inflation, why_no_inflation
from dlinear.model.model import Classes, Model
from dlinear.model.plots import data_url, plot_search
from dlinear.model.rendering import Table, number, printable, render, rounded
from dlinear.model.summary import Summary
from dlinear.runtime.storage import redact
from dlinear.sources.schema import listing
from dlinear.version import __version__

# The strongest effects are shown, the next are in a collapsed section, and the rest are left out.
_EFFECTS_IN_VIEW, _MOST_EFFECTS = 12, 600
_MOST_FLAGGED = 500
_FLAGS = {
    "constant": "It has one value in all the training rows, so it has no effect of its own.",
    "absorbed": "The absorbed effects explain it, so the data says nothing about it.",
    "dependent": "Other terms determine it, so only their combined effect is known.",
    "separated": "It predicts some rows perfectly, so its estimate is infinite.",
    "bound": "The data would take it against its constraint, so it is held at that bound.",
}
_UNITS = {"logit": "the log odds", "log": "the logarithm of the mean", "identity": "the prediction"}


def report_page(evaluation: Metrics[Any], training: Metrics[Any] | None) -> str:
    model = evaluation.model
    summary = Summary(model)
    section = summary._section()
    chapters = [*evaluation._chapters(), *_segments(evaluation), *_search(model), *_vif(model)]
    return render(
        "report.html",
        package=__package__,
        title=f"A model of {printable(model.target)}",
        warnings=[*section.warnings, *evaluation.warnings, *evaluation.cautions],
        facts=_facts(section.title, evaluation, training),
        options=[(name, _option(value)) for name, value in model.parameters.items()],
        metrics=_metrics(evaluation, training),
        intervals_note=evaluation._intervals_note,
        heading=_heading(evaluation, training),
        tables=[t for t in evaluation._tables() if all(t != each.table for each in chapters)],
        plot=evaluation.plot(),
        chapters=chapters,
        effects=_effects(evaluation, training),
        flagged=_flagged(summary),
        coefficients=section,
        coefficient_plot=summary.plot(),
        data_url=data_url,
        frame=FRAME,
    )


def _facts(title: str, evaluation: Metrics[Any], training: Metrics[Any] | None) -> Table:
    model, whole = evaluation.model, evaluation._tallies.whole
    fit, formula = model.fit, model.parameters.get("formula")
    trained_on = evaluation.training_data or (training.data if training else None)
    features = [feature.name for feature in model.terms.features]
    n_terms = len(model.coefficients) - 1
    facts = {
        "Model": title,
        "Formula": formula,
        "Features": None if formula else listing(features, most=40),
        "Size": f"{_count(len(features), 'feature')}, {_count(n_terms, 'term')}",
        "Classes": model.classes and _classes(model.classes),
        "Fitted on": f"{_count(fit.n_rows, 'row')}{_of(trained_on)}; {fit.n_dropped:,} dropped",
        "Weights in the fit": model.weight,
        "Measured on": f"{_count(whole.n_rows, 'row')}{_of(evaluation.data)}; "
        f"{whole.n_skipped:,} skipped",
        "Weights in the metrics": evaluation.weight or (model.weight and "none"),
        "Actual and predicted": evaluation._rate,
        "Version": f"Fitted by dlinear {model.library_version or 'of an unrecorded version'}; "
        f"reported by {__version__}",
    }
    return Table([], [[name, printable(fact)] for name, fact in facts.items() if fact])


def _classes(classes: Classes) -> str:
    labels = listing(classes.labels, most=40)
    if classes.positive is None:
        return labels
    positive, threshold = classes.labels[classes.positive], number(classes.threshold_value, 4)
    return f"{labels}; {positive!r} is predicted above a probability of {threshold}"


def _heading(evaluation: Metrics[Any], training: Metrics[Any] | None) -> str:
    if evaluation.title != Metrics.title:
        return evaluation.title
    return "Test rows" if training else "Measured rows"


def _metrics(evaluation: Metrics[Any], training: Metrics[Any] | None) -> Table:
    columns = [printed_metrics(x.metrics, x.intervals) for x in (training, evaluation) if x]
    header = ["metric", *["Training rows"] * bool(training), _heading(evaluation, training)]
    rows = [[name, *(" ".join(own[name]).strip() for own in columns)] for name in columns[0]]
    return Table(header, rows)


def _segments(evaluation: Metrics[Any]) -> list[Chapter]:
    if (table := evaluation._segment_table()) is None:
        return []
    caption = f"The metrics for each value of {table.header[0]}."
    if "actual" in table.header:
        caption += " Where the actual and predicted values differ, the model is biased."
    return [Chapter("Segments", caption, table)]


def _search(model: Model) -> list[Chapter]:
    if model.search is None:
        return []
    caption = f"Cross-validation chose alpha {number(model.fit.alpha, 4)}, at the dotted line."
    return [Chapter("The penalty", caption, None, plot_search(model.search, model.fit.alpha))]


def _vif(model: Model) -> list[Chapter]:
    if why_no_inflation(model) or len(model.terms.features) < 2:
        return []
    found = inflation(model).sort_values("vif", ascending=False, kind="stable")
    rows = [
        [printable(name), rounded(vif), number(df), rounded(vif ** (0.5 / max(df, 1)))]
        for name, vif, df in found.itertuples()
    ]
    caption = (
        "How many times larger each feature's variance is than if it were uncorrelated with the "
        "others. The last column is the factor on a standard error, and can be compared between "
        "features with different numbers of terms."
    )
    header = ["feature", "VIF", "df", "VIF^(1/(2 df))"]
    return [Chapter("Variance inflation", caption, Table(header, rows))]


def _effects(evaluation: Metrics[Any], training: Metrics[Any] | None) -> dict[str, Any]:
    model, histograms = evaluation.model, (training or evaluation)._tallies.histograms
    effects = partial_effects(model, histograms)
    unit = _UNITS.get(model.link.name, f"the {model.link.name} of the mean")
    if model.classes and model.classes.positive is None:
        first = printable(model.classes.labels[0])
        unit = "each class's score" if model.fit.alpha else f"the log odds against class {first}"
    shown = list(map(drawn, effects[:_MOST_EFFECTS]))
    return {
        "unit": unit,
        "has_intervals": model.fit.cov_type is not None,
        "counted": "training rows" if training else _heading(evaluation, None).lower(),
        "are_sampled": len(histograms) > MOST_COUNTED_IN_FULL,
        "first": shown[:_EFFECTS_IN_VIEW],
        "others": shown[_EFFECTS_IN_VIEW:],
        "n_hidden": len(effects) - len(shown),
    }


def _flagged(summary: Summary) -> list[dict[str, Any]]:
    names: dict[str, list[str]] = {}
    for name, flag in summary.flagged.items():
        names.setdefault(flag, []).append(name)
    return [
        {"flag": flag, "meaning": _FLAGS[flag], "terms": listing(terms, _MOST_FLAGGED)}
        for flag, terms in names.items()
    ]


def _option(value: object) -> str:
    """A parameter's value as text, without credentials: `reuse` may be a URL."""
    return redact(f"[{listing(value, 8)}]" if isinstance(value, list) else repr(value))


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def _of(data: str | None) -> str:
    return f" of {redact(data)}" if data else ""
