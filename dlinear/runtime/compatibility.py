"""Checking a cluster's Python, packages and dlinear, and shipping dlinear where there is none."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from dlinear.errors import ClusterError
from dlinear.runtime import bootstrap, dask_internals
from dlinear.runtime.calls import SchedulerLost, ask, ask_all, ask_workers, require_workers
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
    workers, scheduler = require_workers(client), ask(client, dask_internals.scheduler_id, client)
    known_scheduler, known_workers = _checked.get(client, (None, frozenset()))
    if scheduler != known_scheduler:
        # Nothing on the cluster is changed unless all of it passes.
        _require_same_python(client)
        _require_same_dlinear(client)
        _require_versions(ask_all(client, bootstrap.versions_of, PASS_MODULES))
        _provision(client)
    elif workers - known_workers:
        # They were given dlinear when they joined, but its dependencies cannot be shipped.
        require_packages(client, PASS_MODULES)
    _checked[client] = scheduler, workers


def require_packages(client: Client, modules: Iterable[str]) -> None:
    """Raise unless every worker has these modules, in versions that pyproject.toml allows."""
    _require_versions(ask_workers(client, bootstrap.versions_of, modules))


def _provision(client: Client) -> None:
    try:
        ask(client, client.run_on_scheduler, bootstrap.adopt_on_scheduler, own_files())
        ask(client, client.register_plugin, bootstrap.Provision(own_files()))
    except SchedulerLost:
        # A worker that leaves just now, or whose disk is full, fails the call in the same way.
        digests = ask_all(client, bootstrap.installed_digest)
        if lacking := {place: d for place, d in digests.items() if d != own_digest()}:
            raise ClusterError(
                f"dlinear could not be shipped to {_places(lacking)}. Install it there."
            ) from None


def _require_same_python(client: Client) -> None:
    """First of all, because a function that is sent by value can crash another Python."""
    versions = ask(client, client.get_versions)
    own = "{}.{}".format(*sys.version_info)
    found = {"the scheduler": versions["scheduler"]}
    found |= {f"the worker {address}": each for address, each in versions["workers"].items()}
    pythons = {place: ".".join(v["host"]["python"].split(".")[:2]) for place, v in found.items()}
    if others := {place: python for place, python in pythons.items() if python != own}:
        raise ClusterError(
            f"Python {next(iter(others.values()))} is on {_places(others)}, and Python {own} is "
            "here. Use the same one everywhere."
        )


def _require_same_dlinear(client: Client) -> None:
    digests = ask_all(client, bootstrap.installed_digest)
    if others := {place: d for place, d in digests.items() if d not in (None, own_digest())}:
        raise ClusterError(
            f"Another version of dlinear is on {_places(others)}: its source digest is "
            f"{next(iter(others.values()))}, and here it is {own_digest()} (version "
            f"{__version__}). Install the same dlinear everywhere, and restart the cluster."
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


def _places(answers: Mapping[str, Any]) -> str:
    first, *rest = answers
    return f"{first} and {len(rest)} more of the cluster's processes" if rest else first
