"""Adding to a fit's refusal all the other columns at fault, and the settings that avoid them."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from dlinear.errors import DataError, OptionError, Settings, with_settings
from dlinear.expressions.syntax import Node, Syntax, quoted_name
from dlinear.expressions.tree import Column
from dlinear.fitting.faults.causes import FaultKind, Faults, find_faults
from dlinear.fitting.options import Options
from dlinear.passes.sharing import is_shared
from dlinear.sources.inputs import Inputs
from dlinear.sources.schema import listing
from dlinear.sources.source import Source, Wrapper
from dlinear.terms.formula import Formula, outline_of, parse_formula
from dlinear.terms.terms import Terms

_MOST_LISTED = 200  # for each cause


@contextmanager
def naming_all_faults(inputs: Inputs, options: Options) -> Iterator[None]:
    """Around a fit, which stops at the first fault that it meets. It does nothing until then.

    Fits that share their passes are left alone: it goes around them all, so that it looks once.
    """
    try:
        yield
    except (DataError, OptionError) as error:
        if is_shared() or (message := _with_all_faults(str(error), inputs, options)) is None:
            raise
        raise type(error)(message) from None


def _with_all_faults(refusal: str, inputs: Inputs, options: Options) -> str | None:
    try:
        chosen = _chosen(inputs, options)
    except (DataError, OptionError):  # it is not known which columns are meant
        return None
    faults = find_faults(inputs, options, chosen, refusal)
    if not faults.causes:
        return None
    is_named = any(repr(name) in refusal for name in faults.causes)
    listed = () if is_named and len(faults.causes) == 1 else _by_cause(faults.causes)
    message = "\n".join([refusal, *listed, *_cautions(faults)])
    try:
        settings = _settings(faults, chosen.terms, inputs, options)
    except (DataError, OptionError):  # as when no feature would be left
        return message
    lead = "To fit anyway," if is_named else "For those,"
    if needed := [name for name in faults.to_correct if name not in chosen.terms.named]:
        lead = f"Correct {listing(needed)}, which the fit needs, and"
    return with_settings(f"{message}\n{lead}", settings) if settings else message


def _chosen(inputs: Inputs, options: Options) -> Formula:
    """What the fit would use, if every column could be read."""
    return options.terms(replace(inputs.source.schema, conflicts={}), inputs.target, inputs.weight)


def _by_cause(causes: Mapping[str, FaultKind]) -> Iterator[str]:
    yield f"Columns at fault ({len(causes):,}):"
    for cause in FaultKind:
        if names := [name for name in causes if causes[name] is cause]:
            what, remedy = cause.value
            yield f"  {what}: {listing(names, _MOST_LISTED)}. {remedy}"


def _cautions(faults: Faults) -> Iterator[str]:
    if faults.crowded:
        yield (
            f"So many levels are in {listing(faults.crowded)} that the fit may still be refused. "
            "Then pool the rare ones, or use a ridge penalty."
        )
    if not (found := faults.glance).is_whole:
        of_all = f" of the {found.n_all:,}" if found.n_all else ""
        rows = f"{found.n_rows:,}{of_all} rows" if found.n_rows else "the types and the footers"
        yield f"Only {rows} were looked at, so there may be more faults. A profile reads every row."


def _settings(faults: Faults, terms: Terms, inputs: Inputs, options: Options) -> Settings:
    """Raises an error if the fit would refuse them."""
    unwanted = [name for name in faults.to_correct if name in terms.named]
    settings = _without(unwanted, terms, inputs, options) if unwanted else {}
    left = _chosen(inputs, options.of(dict(options) | settings)).terms
    if terms.features and not left.features:
        raise DataError("No feature is left.")
    with_gaps = faults.causes.keys() - faults.to_correct - (terms.named.keys() - left.named.keys())
    if with_gaps:
        settings["missing"] = "indicate" if with_gaps & faults.fillable else "drop"
    return settings


def _without(names: Collection[str], terms: Terms, inputs: Inputs, options: Options) -> Settings:
    """Settings that leave these variables out, in the way in which the features were chosen."""
    settings: Settings = {}
    if options.formula is not None:
        settings = _formula_without(names, options.formula, inputs, options)
    elif options.features is not None:
        if _is_array(inputs.source):
            raise OptionError("`features` names all the columns of an array.")
        settings["features"] = [name for name in options.features if name not in names]
    else:
        settings["exclude"] = [*options.exclude, *names]
    kept = {column for column, each in terms.coded_columns.items() if each.name not in names}
    if not kept.issuperset(options.categorical):
        settings["categorical"] = [name for name in options.categorical if name in kept]
    return settings


def _is_array(source: Source) -> bool:
    return _is_array(source.base) if isinstance(source, Wrapper) else source.is_array


def _formula_without(
    names: Collection[str], formula: str, inputs: Inputs, options: Options
) -> Settings:
    """What stands alone is deleted, and what a dot brings is excluded. Any feature that is left,
    as of a * id, is subtracted. The rest of the formula stays as it was written."""
    syntax = Syntax(formula, "formula", "formula")
    right = syntax.root.children[1]
    parts = right.children if right.data == "features" else [right]
    parts = parts if isinstance(parts[0], str) else ["+", *parts]
    unwanted = set(names)

    def is_wanted(part: Node) -> bool:
        if part.data not in ("column", "call"):
            return True
        return unwanted.isdisjoint(outline_of(f"~ {syntax.written(part)}").terms.named)

    signed = zip(parts[::2], parts[1::2], strict=True)
    kept = [f"{sign} {syntax.written(p)}" for sign, p in signed if sign == "-" or is_wanted(p)]

    def rewritten() -> str:
        middle = " ".join(kept).removeprefix("+ ") or "1"
        return formula[: right.meta.start_pos] + middle + formula[right.meta.end_pos :]

    def terms_left(exclude: Collection[str]) -> Terms:
        reserved = [inputs.target, inputs.weight, *exclude]
        return parse_formula(rewritten(), inputs.source.schema, options.categorical, reserved).terms

    with_dot, named = terms_left(options.exclude), terms_left([*options.exclude, *names])
    from_dot = [name for name in names if name in with_dot.named and name not in named.named]
    terms = terms_left([*options.exclude, *from_dot])
    spelt = {v.name: quoted_name(v.name) for v in terms.variables if v.expression == Column(v.name)}
    for feature in terms.features:
        if not unwanted.isdisjoint(feature.variables):
            kept.append("- " + ":".join(spelt.get(name, name) for name in feature.variables))
    settings: Settings = {"formula": rewritten()} if rewritten() != formula else {}
    return settings | ({"exclude": [*options.exclude, *from_dot]} if from_dot else {})
