"""Reading and writing model files."""

import json

from pydantic import ValidationError

from dlinear.errors import DataError
from dlinear.results.model import Model
from dlinear.runtime.storage import (
    Path,
    StorageOptions,
    locate,
    redact,
    refuse_existing,
    write_atomically,
)

_FORMAT, _VERSION = (Model.model_fields[name].default for name in ("format", "version"))


def write_model(model: Model, url: Path, overwrite: bool, options: StorageOptions = None) -> None:
    if not overwrite:
        refuse_existing(url, options)
    # Floats are written with the digits that read back to the same bits.
    write_atomically(url, model.model_dump_json(indent=1).encode() + b"\n", options)


def read_model(url: Path, options: StorageOptions = None) -> Model:
    filesystem, path = locate(url, options)
    filesystem.invalidate_cache()
    name = redact(url)
    try:
        content = json.loads(filesystem.cat_file(path))
    except (IsADirectoryError, ValueError):
        content = None
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise DataError(f"{name} is not a whole dlinear model file. Give one that `save` wrote.")
    if content.get("version") != _VERSION:
        raise DataError(
            f"{name} has format version {content.get('version')!r}, and this dlinear reads up to "
            f"version {_VERSION}. Upgrade dlinear."
        )
    try:
        return Model.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "model"
        raise DataError(f"{name} is damaged ({place}: {first['msg']}). Save it again.") from None
