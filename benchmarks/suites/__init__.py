"""The workloads. Each module here has `workloads(shelf)`, and a new module needs no other entry.

`formula` shows a workload with runs and a check of its own. `Shelf.table` makes a new table.
"""

from importlib import import_module
from pkgutil import iter_modules

from benchmarks.tables import Shelf
from benchmarks.workload import Workload

# These open the report, and the others follow by name.
_FIRST = ("dense", "categories")


def workloads(shelf: Shelf) -> dict[str, Workload]:
    names = dict.fromkeys([*_FIRST, *(module.name for module in iter_modules(__path__))])
    suites = (import_module(f"{__name__}.{name}") for name in names)
    return {each.name: each for suite in suites for each in suite.workloads(shelf)}
