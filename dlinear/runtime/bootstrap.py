"""Code that runs on a scheduler or a worker before dlinear is known to be there.

A task that names a module which a worker lacks shuts that worker down. So this module travels by
value, imports nothing from dlinear, and answers in built-in types.
"""

import asyncio
import hashlib
import importlib
import importlib.metadata
import importlib.util
import logging
import os
import pickle
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from distributed import Worker, WorkerPlugin

cloudpickle.register_pickle_by_value(sys.modules[__name__])

_PACKAGE = "dlinear"
_SOURCE_SUFFIXES = (".py", ".html", ".css")
# An attribute of the imported package: the digest of its files at the time.
_LOADED = "_loaded_digest"
_DISTRIBUTIONS = {"approx_chol": "approx-chol", "sklearn": "scikit-learn"}
_BLAS_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def installed_files() -> dict[str, bytes]:
    """The source that `import dlinear` finds here, by relative path, without importing it."""
    importlib.invalidate_caches()
    spec: Any = importlib.util.find_spec(_PACKAGE)
    # A bare folder of that name, such as a checkout, has no origin.
    if spec is None or spec.origin is None:
        return {}
    return dict(_walk(spec.loader.get_resource_reader(_PACKAGE).files(), ""))


def _walk(folder: Traversable, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.name.startswith((".", "__pycache__")):
            continue
        if entry.is_dir():
            yield from _walk(entry, f"{prefix}{entry.name}/")
        elif entry.name.endswith(_SOURCE_SUFFIXES):
            yield prefix + entry.name, entry.read_bytes().replace(b"\r\n", b"\n")


def digest_of(files: Mapping[str, bytes]) -> str:
    digest = hashlib.sha256()
    for name, content in sorted(files.items()):
        digest.update(f"{name}\0{len(content)}\0".encode() + content)
    return digest.hexdigest()[:16]


def installed_digest() -> str | None:
    """A digest of the dlinear that this process would run, or None if it has none."""
    files = installed_files()
    on_disk = digest_of(files) if files else None
    loaded = getattr(sys.modules.get(_PACKAGE), _LOADED, on_disk)
    return on_disk if loaded == on_disk else f"{loaded}, changed on disk since it was imported"


def versions_of(modules: Iterable[str]) -> dict[str, str | None]:
    """The version of each module, by its distribution. None if absent; empty if unknown."""
    names = {module: _DISTRIBUTIONS.get(module, module) for module in modules}
    return {name: _version(module, name) for module, name in names.items()}


def _version(module: str, distribution: str) -> str | None:
    if importlib.util.find_spec(module) is None:
        return None
    # What is imported already is what tasks will use, even after an upgrade on disk.
    if loaded := getattr(sys.modules.get(module), "__version__", None):
        return str(loaded)
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return ""


def adopt(files: Mapping[str, bytes], scratch: str) -> None:
    """Make `import dlinear` mean these files, for the life of this process."""
    wanted, found = digest_of(files), installed_digest()
    if found != wanted:
        root = Path(scratch, f"{_PACKAGE}-{wanted}")
        for name, content in files.items():
            path = root / _PACKAGE / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        sys.path.insert(0, str(root))
        for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
            del sys.modules[name]
        importlib.invalidate_caches()
        if found:
            logging.getLogger("distributed.worker").warning(
                "Using the cluster's dlinear (%s) in place of the one here (%s).", wanted, found
            )
    setattr(importlib.import_module(_PACKAGE), _LOADED, wanted)


def adopt_on_scheduler(files: Mapping[str, bytes], dask_scheduler: Any) -> None:
    adopt(files, dask_scheduler.local_directory)


class Provision(WorkerPlugin):
    """Gives each worker the cluster's dlinear before its first task, whenever it joins."""

    idempotent = True

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.name = f"{_PACKAGE}-{digest_of(files)}"
        self._files = files
        self._limits: Any = None

    def setup(self, worker: Worker) -> None:
        adopt(self._files, worker.local_directory)
        if threading.current_thread() is not threading.main_thread():
            return  # the worker lives in its user's process, where each pass sets its own limit
        # Tasks already fill the cores. A nanny sees to this, but not every worker has one.
        if worker.nanny is None or any(os.environ.get(name) != "1" for name in _BLAS_THREADS):
            from threadpoolctl import ThreadpoolController

            importlib.import_module("scipy.linalg")  # only a loaded BLAS can be limited
            blas = ThreadpoolController().select(user_api="blas")
            if any(pool["num_threads"] > 1 for pool in blas.info()):
                self._limits = blas.limit(limits=1)

    def teardown(self, worker: Worker) -> None:
        # An asynchronous program runs its workers on the main thread, and outlives them.
        if self._limits:
            self._limits.restore_original_limits()


async def try_storage(
    pickled_filesystem: bytes, to_read: Sequence[str], folder_to_write: str | None
) -> tuple[str, str] | None:
    """What failed, as the path and the cause, or None.

    It never raises, because Dask would then log its arguments, and so the credentials.
    """

    def attempt() -> tuple[str, str] | None:
        path = ""
        try:
            filesystem = pickle.loads(pickled_filesystem)
            for path in to_read:
                filesystem.cat_file(path, start=0, end=1)
            if folder_to_write:
                path = f"{folder_to_write}/.probe-{uuid.uuid4().hex}"
                filesystem.pipe_file(path, b"probe")
                filesystem.rm_file(path)
        except FileNotFoundError:
            return path, "it is not there"
        except Exception as error:
            return path, getattr(error, "strerror", None) or str(error) or type(error).__name__
        return None

    return await asyncio.to_thread(attempt)
