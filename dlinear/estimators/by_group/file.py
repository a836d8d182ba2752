"""The file of a model for each group. docs/reference/groups.md describes it."""

import json
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from dlinear.model.model import Model, Record
from dlinear.model.model_file import check_version, damage_reported, model_of, read_json
from dlinear.runtime.output.file import FileOutput
from dlinear.runtime.storage import Path, StorageOptions, redact
from dlinear.sources.groups import Key
from dlinear.sources.levels import Level

_FORMAT, _VERSION = "dlinear-groups", 1


class Groups(NamedTuple):
    """The outcome of `fit_by`, in the order of the keys. failed: why a group has no model."""

    by: tuple[str, ...]
    models: dict[Key, Model]
    failed: dict[Key, str]
    n_passes: int


class _StoredGroup(Record):
    """A group as it is stored: with its model, or else the reason why it has none."""

    key: tuple[Level, ...]
    model: dict[str, Any] | None = None
    reason: str | None = None


class _StoredGroups(Record):
    format: Literal["dlinear-groups"]
    version: int
    by: tuple[str, ...] = Field(min_length=1)
    n_passes: int
    groups: tuple[_StoredGroup, ...]

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        keys = {group.key for group in self.groups if len(group.key) == len(self.by)}
        if len(keys) < len(self.groups):
            raise ValueError("the keys repeat, or do not match `by`")
        if any((group.model is None) == (group.reason is None) for group in self.groups):
            raise ValueError("a group must have either a model or a reason")
        if not any(group.model for group in self.groups):
            raise ValueError("there is no model")
        return self


def write_groups(groups: Groups, output: FileOutput) -> None:
    """Write JSON that has a line for each group."""
    head = {"format": _FORMAT, "version": _VERSION, "by": groups.by, "n_passes": groups.n_passes}
    lines = [
        f'{{"key": {json.dumps(key)}, "model": {model.model_dump_json()}}}'
        for key, model in groups.models.items()
    ]
    lines += [json.dumps({"key": key, "reason": reason}) for key, reason in groups.failed.items()]
    body = ",\n".join(lines)
    output.write(f'{json.dumps(head)[:-1]}, "groups": [\n{body}\n]}}\n'.encode())


def read_model_or_groups(path: Path, options: StorageOptions) -> Model | Groups:
    content, name = read_json(path, options), redact(path)
    if content.get("format") != _FORMAT:
        return model_of(content, name)
    check_version(content, name, _VERSION)
    with damage_reported(name):
        stored = _StoredGroups.model_validate(content)
    models = {each.key: model_of(each.model, name) for each in stored.groups if each.model}
    failed = {each.key: str(each.reason) for each in stored.groups if not each.model}
    return Groups(stored.by, models, failed, stored.n_passes)
