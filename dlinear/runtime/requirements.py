"""Which packages a cluster's processes need, and the oldest version of each that will do.

The versions are those in pyproject.toml, read from the installed package's metadata.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

# Distributions by module. A scheduler unpickles the tasks that it hands out, so it needs these too.
OF_A_PASS = {
    name: name
    for name in (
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
} | {"approx_chol": "approx-chol"}
OF_A_JOB = {name: name for name in ("greenlet", "jinja2", "lark", "matplotlib", "pydantic")} | {
    "sklearn": "scikit-learn"
}


def absent(versions: Mapping[str, str | None]) -> list[str]:
    return [name for name, version in versions.items() if version is None]


def too_old(versions: Mapping[str, str | None]) -> list[str]:
    """A phrase for each distribution that is below its floor. An unknown version passes."""
    phrases = []
    for name, version in versions.items():
        with suppress(InvalidVersion):
            # A development build counts as the release that it leads to.
            if name in floors() and Version(Version(version or "").base_version) < floors()[name]:
                phrases.append(f"{name} {version} (it needs {floors()[name]} or later)")
    return phrases


@cache
def floors() -> dict[str, Version]:
    """None are known to a copy that was shipped to a worker, but its sender has checked them."""
    with suppress(metadata.PackageNotFoundError):
        return {
            requirement.name: Version(bound.version)
            for requirement in map(Requirement, metadata.requires("dlinear") or ())
            for bound in requirement.specifier
            if bound.operator == ">=" and requirement.marker is None
        }
    return {}
