"""Checking a cluster's Python, packages and dlinear, and shipping dlinear where there is none."""

import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from dlinear.errors import ClusterError
from dlinear.runtime import bootstrap
from dlinear.runtime.calls import SchedulerLost, ask, ask_workers, cluster_state, require_workers
from dlinear.version import __version__

# What a pass imports. A scheduler unpickles the tasks that it hands out, so it needs these too.
PASS_MODULES = (
    "approx_chol",
    "dask",
    "fsspec",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "scipy",
    "threadpoolctl",
    "tqdm",
)
# What a worker imports besides, to drive a submitted job.
JOB_MODULES = ("greenlet", "jinja2", "lark", "matplotlib", "pydantic", "sklearn")
_DISTRIBUTION_NAMES = {"approx_chol": "approx-chol", "sklearn": "scikit-learn"}

# For each client, the scheduler and the workers that have passed the check. The scheduler is known
# by its id, since a client reconnects to whichever one next takes the same address.
_checked: WeakKeyDictionary[Client, tuple[str, frozenset[str]]] = WeakKeyDictionary()


@cache
def own_files() -> Mapping[str, bytes]:
    return bootstrap.installed_files()


@cache
def own_digest() -> str:
    return bootstrap.digest_of(own_files())


def check_cluster(client: Client) -> None:
    """For a cluster that has not changed since the last call, this costs two short messages."""
    workers, scheduler = require_workers(client), cluster_state(client).scheduler_id
    known_scheduler, known_workers = _checked.get(client, (None, frozenset()))
    if scheduler != known_scheduler:
        _check_and_provision(client)
    elif workers - known_workers:
        # They were given dlinear when they joined, but its dependencies cannot be shipped.
        require_packages(client, PASS_MODULES)
    _checked[client] = scheduler, workers


def _check_and_provision(client: Client) -> None:
    """Nothing on the cluster is changed unless all of it passes."""
    _require_same_python(client)
    found = _ask_all(client, bootstrap.describe, _distributions(PASS_MODULES))
    others = {place: d for place, (d, _) in found.items() if d not in (None, own_digest())}
    if others:
        raise ClusterError(
            f"Another version of dlinear is on {_places(others)}: its source digest is "
            f"{next(iter(others.values()))}, and here it is {own_digest()} (version "
            f"{__version__}). Install the same dlinear everywhere, and restart the cluster."
        )
    _require_versions({place: versions for place, (_, versions) in found.items()})
    _provision(client)


def require_packages(client: Client, modules: Iterable[str]) -> None:
    """Raise unless every worker has these modules, in versions that pyproject.toml allows."""
    answers = ask_workers(client, bootstrap.versions_of, _distributions(modules))
    _require_versions({f"the worker {address}": found for address, found in answers.items()})


def _distributions(modules: Iterable[str]) -> dict[str, str]:
    return {module: _DISTRIBUTION_NAMES.get(module, module) for module in modules}


def _provision(client: Client) -> None:
    try:
        ask(client, client.run_on_scheduler, bootstrap.adopt_on_scheduler, own_files())
        ask(client, client.register_plugin, bootstrap.Provision(own_files()))
    except SchedulerLost:
        # A worker that leaves just now, or whose disk is full, fails the call in the same way.
        digests = _ask_all(client, bootstrap.installed_digest)
        if lacking := {place: d for place, d in digests.items() if d != own_digest()}:
            raise ClusterError(
                f"dlinear could not be shipped to {_places(lacking)}. Install it there."
            ) from None


def _require_same_python(client: Client) -> None:
    """First of all, because a function that is sent by value can crash another Python."""
    versions = ask(client, client.get_versions)
    own = "{}.{}".format(*sys.version_info)
    pythons = {
        place: ".".join(each["host"]["python"].split(".")[:2])
        for place, each in _by_place(versions["scheduler"], versions["workers"]).items()
    }
    if others := {place: python for place, python in pythons.items() if python != own}:
        raise ClusterError(
            f"Python {next(iter(others.values()))} is on {_places(others)}, and Python {own} is "
            "here. Use the same one everywhere."
        )


def _require_versions(by_place: Mapping[str, Mapping[str, str | None]]) -> None:
    for fault, find, remedy in (
        ("missing", _absent, "Install them there, or install dlinear itself."),
        ("too old", _too_old, "Upgrade them there, and restart the cluster."),
    ):
        if faulty := {place: found for place, each in by_place.items() if (found := find(each))}:
            names = ", ".join(sorted({name for found in faulty.values() for name in found}))
            raise ClusterError(
                f"Packages that dlinear needs are {fault} on {_places(faulty)}: {names}. {remedy}"
            )


def _absent(versions: Mapping[str, str | None]) -> list[str]:
    return [name for name, version in versions.items() if version is None]


def _too_old(versions: Mapping[str, str | None]) -> list[str]:
    """A phrase for each distribution that is below its floor. An unknown version passes."""
    phrases = []
    for name, version in versions.items():
        with suppress(InvalidVersion):
            # A development build counts as the release that it leads to.
            if name in _floors() and Version(Version(version or "").base_version) < _floors()[name]:
                phrases.append(f"{name} {version} (it needs {_floors()[name]} or later)")
    return phrases


@cache
def _floors() -> dict[str, Version]:
    """The oldest version of each dependency that pyproject.toml allows.

    A copy of dlinear that was shipped to a worker has no metadata, but its sender has checked them.
    """
    with suppress(metadata.PackageNotFoundError):
        return {
            requirement.name: Version(bound.version)
            for requirement in map(Requirement, metadata.requires("dlinear") or ())
            for bound in requirement.specifier
            if bound.operator == ">=" and requirement.marker is None
        }
    return {}


def _ask_all(client: Client, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
    return _by_place(
        ask(client, client.run_on_scheduler, function, *args), ask_workers(client, function, *args)
    )


def _by_place(of_scheduler: Any, of_workers: Mapping[str, Any]) -> dict[str, Any]:
    named = {f"the worker {address}": answer for address, answer in of_workers.items()}
    return {"the scheduler": of_scheduler, **named}


def _places(answers: Mapping[str, Any]) -> str:
    first, *rest = answers
    return f"{first} and {len(rest)} more of the cluster's processes" if rest else first
