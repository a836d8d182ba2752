"""Composing numpydoc docstrings, so that each parameter and attribute is described once."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import cached_property
from textwrap import indent
from typing import TypeVar

F = TypeVar("F", bound=Callable[..., object])

_HEADING = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
# A line that starts with a name, and the indented lines below it.
_ENTRY = re.compile(r"^\**(\w+).*(?:\n+ .*)*", re.MULTILINE)


class _Glossary:
    """The arguments that mean the same throughout the package.

    Parameters
    ----------
    X : path, source, DataFrame or array
        The rows, as any of these:

        - a Parquet or CSV file, folder, glob or fsspec URL, or a list of them;
        - a `ParquetSource`, `CsvSource` or `DeltaSource`, to select rows or to give options;
        - a Delta Lake or Iceberg table, by its path or as its library's table object;
        - a pandas, Dask or Polars DataFrame, or an Arrow table or dataset;
        - a Polars ``LazyFrame``, a DuckDB relation or any other Arrow stream, which is copied to
          temporary Parquet on each call;
        - a NumPy array, a SciPy sparse matrix or a Dask array, of shape (n_rows, n_features).

        Columns are matched by name, and those of an array by position. Files are streamed, so
        they can be larger than memory.
    y : str or array-like of shape (n_rows,), default=None
        The target: the name of a column of `X`, or its values in the order of the rows. Leave it
        out if the formula has a left side.
    keep : sequence of str, default=()
        Columns of `X` to copy to the output, such as an id.
    where : str, default=None
        The rows to keep, as an expression such as ``"month <= 9 and carrier != 'AA'"``. Files and
        row groups that cannot match are skipped.
    overwrite : bool, default=False
        Whether to replace dlinear's earlier output of the same kind. Other files, and the data
        that was read, are never replaced.
    storage_options : dict, default=None
        Options for the fsspec file system of `path`, such as credentials. They are never saved
        or shown.
    """


def documented(*sources: object) -> Callable[[F], F]:
    """A decorator that completes the docstring of a function or a class.

    Parameters are listed in the order of the signature. One that the docstring lacks is taken from
    the docstring of a base class, then from those of `sources`, and then from `_Glossary`. A class
    also lists the attributes of its bases and its public properties, whose docstrings start with
    their type and a colon.
    """

    def complete(target: F) -> F:
        lineage = getattr(target, "__mro__", [target])[::-1]
        known = _entries("Parameters", [_Glossary, *sources, *lineage])
        parameters = [known[name] for name in inspect.signature(target).parameters if name in known]
        properties = _properties(lineage)
        # The properties come first, and replace the entries that a documented base has for them.
        attributes = (properties | _entries("Attributes", lineage) | properties).values()
        summary, own = _sections(target)
        composed = {"Parameters": "\n".join(parameters), "Attributes": "\n".join(attributes)}
        sections = composed | own | composed  # these two come first, and replace the own ones
        parts = (f"{name}\n{'-' * len(name)}\n{text}" for name, text in sections.items() if text)
        target.__doc__ = "\n\n".join([summary, *parts])
        return target

    # Under `python -OO` there are no docstrings to compose.
    return complete if _Glossary.__doc__ else lambda target: target


def _sections(owner: object) -> tuple[str, dict[str, str]]:
    """The text above the first heading of a docstring, and the text under each heading."""
    summary, *rest = map(str.strip, _HEADING.split(inspect.cleandoc(owner.__doc__ or "")))
    return summary, dict(zip(rest[::2], rest[1::2], strict=True))


def _entries(heading: str, owners: Iterable[object]) -> dict[str, str]:
    """The entries under a heading, by name. A later owner's entry replaces an earlier one's."""
    texts = (_sections(owner)[1].get(heading, "") for owner in owners)
    return {entry[1]: entry[0] for text in texts for entry in _ENTRY.finditer(text)}


def _properties(classes: Iterable[object]) -> dict[str, str]:
    """An entry for each public property, by name. A later class's replaces an earlier one's."""
    entries = {}
    for name, member in (item for each in classes for item in vars(each).items()):
        if isinstance(member, property | cached_property) and not name.startswith("_"):
            type_name, _, text = _sections(member)[0].partition(": ")
            entries[name] = f"{name} : {type_name}\n{indent(text, '    ')}"
    return entries
