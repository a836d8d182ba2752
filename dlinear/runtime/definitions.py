"""A digest of a user's class, by which stored work is known to have come from the same code."""

import dis
import hashlib
import inspect
import io
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterator
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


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
