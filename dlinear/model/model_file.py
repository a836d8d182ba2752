"""Reading and writing model files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from dlinear.errors import DataError
from dlinear.model.migrations import migrated
from dlinear.model.model import Model, ModelKind
from dlinear.runtime.output.file import FileOutput
from dlinear.runtime.storage import (
    Path,
    StorageOptions,
    explained,
    locate,
    redact,
    retried,
)

_FORMAT, _VERSION = (Model.model_fields[name].default for name in ("format", "version"))


def write_model(model: Model, output: FileOutput) -> None:
    # Floats are written with the digits that read back to the same bits.
    output.write(model.model_dump_json(indent=1).encode() + b"\n")


def read_model(url: Path, options: StorageOptions = None) -> Model:
    return model_of(read_json(url, options), redact(url))


def read_json(url: Path, options: StorageOptions = None) -> dict[str, Any]:
    """The JSON object in the file, or an empty dict if it holds anything else."""
    filesystem, path = locate(url, options)
    filesystem.invalidate_cache()
    name = redact(url)
    try:
        content = json.loads(retried(filesystem.cat_file, path))
    except (IsADirectoryError, RecursionError, ValueError):
        content = None
    except FileNotFoundError:
        raise FileNotFoundError(f"There is no model file {name}. Check the path.") from None
    except Exception as error:  # each store's client has exceptions of its own
        raise explained(error, url, "read", options) from None
    return content if isinstance(content, dict) else {}


def model_of(content: dict[str, Any], name: str) -> Model:
    if content.get("format") == "dlinear-groups":
        raise DataError(
            f"{name} holds a model for each group, and this needs a single one. Save one group's "
            "with dlinear.load(path)[key].save(new_path)."
        )
    if content.get("format") != _FORMAT:
        raise DataError(f"{name} is not a whole dlinear model file. Give one that `save` wrote.")
    check_version(content, name, _VERSION)
    with damage_reported(name):
        return Model.model_validate(migrated(content) | {"kind": _kind_of(content)})


def _kind_of(content: dict[str, Any]) -> ModelKind:
    """A file does not name its kind, but only a classifier has classes, and a GLM a family."""
    if content.get("classes"):
        return "logistic"
    return "glm" if content.get("distribution") else "linear"


def check_version(content: dict[str, Any], name: str, newest: int) -> None:
    if content.get("version") not in range(1, newest + 1):
        raise DataError(
            f"{name} has format version {content.get('version')!r}, and this dlinear reads up to "
            f"version {newest}. Upgrade dlinear."
        )


@contextmanager
def damage_reported(name: str) -> Iterator[None]:
    """Turn an error in validating the content of this file into a `DataError`."""
    try:
        yield
        return
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc'])) or 'model'}: {first['msg']}"
    except (LookupError, TypeError, ValueError) as error:
        cause = repr(error)
    raise DataError(f"{name} is damaged ({cause:.200}). Save it again.")
