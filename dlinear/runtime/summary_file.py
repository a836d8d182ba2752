"""Summaries as bytes, and digests of the work that made them, for checkpoints and for `reuse`.

The bytes are exact to the bit and hold no pickle: they are a NumPy archive with a JSON outline.
"""

import dis
import hashlib
import inspect
import io
import json
import site
import sys
import sysconfig
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from dlinear.stats.families.exponential import FAMILIES, ExponentialFamily

_DAMAGE = (AttributeError, EOFError, ImportError, KeyError, TypeError, zipfile.BadZipFile)
_SEQUENCES = {"list": list, "tuple": tuple}
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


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


def digest_of_definition(definition: type) -> str:
    """A digest of a user's class: its code, and the values and helpers that the code names.

    It is the same in every process, unless the code uses what cannot be pickled: then it is new
    each time. Pickle alone would store the class by its name, which outlasts an edit. Cloudpickle
    would add file names and a random id, which change in every session of a notebook.
    """
    buffer = io.BytesIO()
    try:
        _Describer(buffer, definition.__module__).dump(definition)
    except Exception:  # an object's own pickling can raise anything
        return uuid.uuid4().hex
    return hashlib.sha256(buffer.getvalue()).hexdigest()[:32]


class _Describer(cloudpickle.Pickler):
    """Pickles the user's classes and functions by their content. Its output is never loaded.

    home: a module whose package counts as the user's, even if it is installed like a library.
    """

    def __init__(self, file: io.BytesIO, home: str) -> None:
        super().__init__(file)
        self.fast = True  # without a memo, equal values give equal bytes, shared or not
        self._home = home
        self._seen: dict[int, int] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return _described(value.co_code, value.co_consts, value.co_names, value.co_varnames)
        if not isinstance(value, type | FunctionType):
            if callable(value) and hasattr(value, "__wrapped__"):  # as by a cache or by numba
                return _described(value.__wrapped__)
            return super().reducer_override(value)
        if not self._is_users(value.__module__):
            return super().reducer_override(value)
        if id(value) in self._seen:
            return _described(self._seen[id(value)])
        self._seen[id(value)] = len(self._seen)
        return self._class(value) if isinstance(value, type) else self._function(value)

    def _class(self, kind: type) -> Any:
        # Python adds attributes of its own as a class is used.
        members = [
            (name, member)
            for name, member in sorted(vars(kind).items())
            if inspect.isfunction(member) or not name.startswith(("__", "_abc_"))
        ]
        return _described(kind.__bases__, members)

    def _function(self, function: FunctionType) -> Any:
        used = [each for each in _instructions(function.__code__) if each.opcode in dis.hasname]
        names = sorted({each.argval for each in used})
        imported = [import_module(each.argval) for each in used if each.opname == "IMPORT_NAME"]
        loaded = [each.argval for each in used if each.opname == "LOAD_GLOBAL"]
        named = [function.__globals__[name] for name in loaded if name in function.__globals__]
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        values = [*imported, *named, *enclosed]
        attributes = list(self._attributes(values, names, set()))
        defaults = function.__defaults__, function.__kwdefaults__
        return _described(function.__code__, defaults, values, attributes)

    def _attributes(self, values: list[Any], names: list[str], seen: set[str]) -> Iterator[Any]:
        """Whatever has one of these names in a user's module that is among the values."""
        for module in (value for value in values if isinstance(value, ModuleType)):
            if module.__name__ not in seen and self._is_users(module.__name__):
                seen.add(module.__name__)
                found = [vars(module)[name] for name in names if name in vars(module)]
                yield from (*found, *self._attributes(found, names, seen))

    def _is_users(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if package == self._home.partition(".")[0]:
            return True
        if package == "dlinear" or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return not file.startswith(_LIBRARIES)


def _described(*parts: Any) -> tuple[Any, ...]:
    return tuple, (parts,)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """With those of the functions and comprehensions inside."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
