"""Converting the content of an earlier model file to the current version."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dlinear.expressions.bins import DIGITS, labels_between, labels_of
from dlinear.expressions.kinds import is_narrow_float, type_named


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    for version, migrate in enumerate([_from_version_1, _from_version_2, _from_version_3], 1):
        if content["version"] == version:
            content = migrate(content)
    return content


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had only plain columns as features, and a record for each term."""
    new: dict[str, Any] = old | {"version": 2}
    if old["classes"] is None:
        new["fit"] = old["fit"] | {"df_tests": old["fit"]["statistics"].get("df_resid")}
    columns, terms = new.pop("features"), old["terms"]
    variables, features = [], []
    for column in columns:
        name, reference = column["name"], column["reference"]
        variable = {"name": name, "expression": {"column": name}}
        if column["levels"] is None:
            variable |= {"kind": "numeric", "mean": column["mean"]}
        else:
            variable |= {"kind": "categorical", "levels": column["levels"]}
            variable["baseline"] = reference or 0
        variables.append(variable)
        features.append(
            {"variables": [name], "references": [] if reference is None else [reference]}
        )
    names = [column["name"] for column in columns]
    new["terms"] = {"columns": names, "variables": variables, "features": features}

    flags: dict[str, list[tuple[int, int]]] = {}
    for position, term in enumerate(terms):
        for predictor, flag in enumerate(term["flags"]):
            if flag:
                flags.setdefault(flag, []).append((predictor, position))
    values, std_errors = (
        list(zip(*(term[key] for term in terms), strict=True))
        for key in ("coefficients", "std_errors")
    )
    new["estimates"] = {"values": values, "std_errors": std_errors, "flags": flags}
    return new


def _from_version_2(old: dict[str, Any]) -> dict[str, Any]:
    """Each `cut` keeps the bins and the labels that its coefficients were fitted for."""
    return old | {"version": 3, "terms": _with_bins(old["terms"], old.get("column_types", {}))}


def _from_version_3(old: dict[str, Any]) -> dict[str, Any]:
    """Version 4 only adds members, whose defaults are true of the earlier models."""
    return old | {"version": 4}


def _with_bins(node: Any, types: Mapping[str, str]) -> Any:
    if isinstance(node, list):
        return [_with_bins(each, types) for each in node]
    if not isinstance(node, dict):
        return node
    node = {key: _with_bins(each, types) for key, each in node.items()}
    if node.get("function") != "cut":
        return node
    x, *constants = node["arguments"]
    edges = [each["value"] for each in constants]
    labels = _rounded_labels(edges)
    if is_narrow_float(dtype := type_named(types.get(x.get("column"), ""))):
        edges = [_rounded_down(edge, dtype.to_pandas_dtype()) for edge in edges]
    values = edges if labels == labels_of(edges) else [*edges, *labels]
    return node | {"arguments": [x, *({"value": value} for value in values)]}


def _rounded_labels(edges: Sequence[float]) -> list[str]:
    """Version 2 gave the edges only as many digits as tell them apart."""
    for digits in DIGITS:
        shown = [
            f"{e:.0f}" if 1e6 <= abs(e) < 1e16 and e == int(e) else f"{e:.{digits}g}" for e in edges
        ]
        if len(set(shown)) == len(shown):
            break
    return labels_between(shown)


def _rounded_down(edge: float, dtype: type[np.floating]) -> float:
    """Version 2 did not round an edge as its column was, so a float32 0.3 lay above 0.3."""
    with np.errstate(over="ignore"):
        nearest = dtype(edge)
    return float(np.nextafter(nearest, dtype(-np.inf))) if float(nearest) > edge else edge
