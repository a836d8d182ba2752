"""Summaries as bytes, and digests of the work that made them, for checkpoints and for `reuse`.

The bytes are exact to the bit and hold no pickle: they are a NumPy archive with a JSON outline.
"""

import hashlib
import io
import json
import zipfile
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from dlinear.runtime.definitions import digest_of_definition
from dlinear.stats.families.exponential import FAMILIES, ExponentialFamily

_DAMAGE = (AttributeError, EOFError, ImportError, KeyError, TypeError, zipfile.BadZipFile)
_SEQUENCES = {"list": list, "tuple": tuple}


def encode(summary: object) -> bytes:
    arrays: list[np.ndarray] = []
    outline = json.dumps(_outline(summary, arrays)).encode()
    buffer = io.BytesIO()
    np.savez(buffer, *arrays, outline=np.frombuffer(outline, np.uint8), allow_pickle=False)
    return buffer.getvalue()


def decode(content: bytes) -> Any:
    """Raises ValueError unless the content is whole."""
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            return _build(json.loads(archive["outline"].tobytes()), archive)
    except _DAMAGE as error:
        raise ValueError(f"not a summary: {error}") from error


def token(value: object) -> str:
    """A digest that is the same in every process. The value may hold functions too."""
    arrays: list[np.ndarray] = []
    digest = hashlib.sha256(json.dumps(_outline(value, arrays)).encode())
    for array in arrays:
        digest.update(f"{array.dtype.str}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:32]


def _outline(value: Any, arrays: list[np.ndarray]) -> Any:
    """The value for JSON: itself if it is plain, or else a list that starts with its kind.

    Each array is appended to `arrays`, and the outline holds its position there.
    """
    inner = partial(_outline, arrays=arrays)
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return ["objects", inner(value.tolist())]
    if isinstance(value, np.ndarray | np.generic):
        arrays.append(np.asarray(value))
        return ["array" if isinstance(value, np.ndarray) else "scalar", len(arrays) - 1]
    if value is None or (isinstance(value, bool | int | float | str) and not is_dataclass(value)):
        return value
    if isinstance(value, type | FunctionType):
        return ["named", _name(value)]
    if (names := _field_names(value)) is not None:
        values = {name: inner(getattr(value, name)) for name in names}
        if isinstance(value, ExponentialFamily) and not value.__module__.startswith("dlinear."):
            # A user's family can be defined again under the same name, so its code counts too.
            return ["family", value.name, digest_of_definition(type(value)), values]
        return ["record", _name(type(value)), values]
    if type(value) in _SEQUENCES.values():
        return [type(value).__name__, *map(inner, value)]
    if isinstance(value, Mapping):
        return ["dict", *([inner(key), inner(each)] for key, each in value.items())]
    if isinstance(value, partial):
        return ["partial", *map(inner, (value.func, value.args, value.keywords))]
    if isinstance(value, MethodType):
        return ["method", inner(value.__self__), value.__name__]
    raise TypeError(f"A checkpoint cannot hold a {type(value).__name__}.")


def _field_names(value: Any) -> list[str] | None:
    """None unless the value is a dataclass or a named tuple."""
    if is_dataclass(value):
        return [field.name for field in fields(value) if field.init]
    return getattr(value, "_fields", None) if isinstance(value, tuple) else None


def _name(definition: Any) -> str:
    if "<" in definition.__qualname__:
        raise TypeError(f"A checkpoint cannot see what {definition.__qualname__} closes over.")
    return f"{definition.__module__}:{definition.__qualname__}"


def _build(outline: Any, archive: Mapping[str, np.ndarray]) -> Any:
    inner = partial(_build, archive=archive)
    match outline:
        case ["array", index]:
            return archive[f"arr_{index}"]
        case ["scalar", index]:
            return archive[f"arr_{index}"][()]
        case ["objects", items]:
            return np.array(inner(items), dtype=object)
        case ["record", name, values]:
            return _record_type(name)(**{field: inner(each) for field, each in values.items()})
        case ["family", name, _, values]:
            return FAMILIES[name](**{field: inner(each) for field, each in values.items()})
        case ["dict", *pairs]:
            return {inner(key): inner(each) for key, each in pairs}
        case [kind, *items]:
            return _SEQUENCES[kind](map(inner, items))
    return outline


def _record_type(name: str) -> Any:
    module, _, attribute = name.partition(":")
    # Reading a file builds nothing but dlinear's own records, and starts no command.
    if module.startswith("dlinear.") and not module.endswith("__main__"):
        found = getattr(import_module(module), attribute)
        is_own = isinstance(found, type) and found.__module__ == module
        if is_own and (is_dataclass(found) or issubclass(found, tuple)):
            return found
    raise TypeError(f"{name} is not one of dlinear's records")
