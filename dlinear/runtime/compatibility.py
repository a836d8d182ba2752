"""Checking a cluster's Python, packages and dlinear, and shipping dlinear where there is none."""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from dlinear import __version__
from dlinear.errors import ClusterError
from dlinear.runtime import bootstrap
from dlinear.runtime.calls import SchedulerLost, ask, ask_workers, identity, require_workers
from dlinear.runtime.requirements import OF_A_PASS, absent, too_old

_SCHEDULER = "the scheduler"

# The scheduler's id too, since a client reconnects to whichever one next takes the same address.
_checked: WeakKeyDictionary[Any, tuple[str, frozenset[str]]] = WeakKeyDictionary()


@cache
def own_files() -> Mapping[str, bytes]:
    return bootstrap.installed_files()


@cache
def own_digest() -> str:
    return bootstrap.digest_of(own_files())


def check_cluster(client: Any) -> None:
    """For a cluster that has not changed since the last call, this costs two short messages."""
    workers, scheduler = require_workers(client), identity(client)["id"]
    known_scheduler, known_workers = _checked.get(client, (None, frozenset()))
    if scheduler != known_scheduler:
        _check_and_provision(client)
    elif workers - known_workers:
        # They were given dlinear when they joined, but its dependencies cannot be shipped.
        require_packages(client, OF_A_PASS)
    _checked[client] = scheduler, workers


def _check_and_provision(client: Any) -> None:
    """Nothing on the cluster is changed unless all of it passes."""
    _require_same_python(client)
    found = _ask_all(client, bootstrap.describe, OF_A_PASS)
    others = {place: d for place, (d, _) in found.items() if d not in (None, own_digest())}
    if others:
        raise ClusterError(
            f"Another version of dlinear is on {_places(others)}: its source digest is "
            f"{next(iter(others.values()))}, and here it is {own_digest()} (version "
            f"{__version__}). Install the same dlinear everywhere, and restart the cluster."
        )
    _require_versions({place: versions for place, (_, versions) in found.items()})
    _provision(client)


def require_packages(client: Any, distributions: Mapping[str, str]) -> None:
    answers = ask_workers(client, bootstrap.versions_of, distributions)
    _require_versions({f"the worker {address}": found for address, found in answers.items()})


def _provision(client: Any) -> None:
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


def _require_same_python(client: Any) -> None:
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
        ("missing", absent, "Install them there, or install dlinear itself."),
        ("too old", too_old, "Upgrade them there, and restart the cluster."),
    ):
        if faulty := {place: found for place, each in by_place.items() if (found := find(each))}:
            names = ", ".join(sorted({name for found in faulty.values() for name in found}))
            raise ClusterError(
                f"Packages that dlinear needs are {fault} on {_places(faulty)}: {names}. {remedy}"
            )


def _ask_all(client: Any, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
    return _by_place(
        ask(client, client.run_on_scheduler, function, *args), ask_workers(client, function, *args)
    )


def _by_place(of_scheduler: Any, of_workers: Mapping[str, Any]) -> dict[str, Any]:
    named = {f"the worker {address}": answer for address, answer in of_workers.items()}
    return {_SCHEDULER: of_scheduler, **named}


def _places(answers: Mapping[str, Any]) -> str:
    first, *rest = answers
    return f"{first} and {len(rest)} more of the cluster's processes" if rest else first
