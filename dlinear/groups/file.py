"""The file of a model for each group. docs/groups.md describes it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from dlinear.results.model import Model, Record
from dlinear.results.model_file import check_version, damage_reported, model_of
from dlinear.runtime.output.file import FileOutput
from dlinear.sources.groups import Key
from dlinear.sources.levels import Level

FORMAT, _VERSION = "dlinear-groups", 1


class _Group(Record):
    """It has a model, or else the reason why it has none."""

    key: tuple[Level, ...]
    model: dict[str, Any] | None = None
    reason: str | None = None


class _Groups(Record):
    format: Literal["dlinear-groups"]
    version: int
    by: tuple[str, ...] = Field(min_length=1)
    n_passes: int
    groups: tuple[_Group, ...]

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


def write_groups(
    by: Sequence[str], outcomes: Mapping[Key, Model | str], n_passes: int, output: FileOutput
) -> None:
    """A line for each group."""

    def line(key: Key, outcome: Model | str) -> str:
        if isinstance(outcome, str):
            return json.dumps({"key": key, "reason": outcome})
        return f'{{"key": {json.dumps(key)}, "model": {outcome.model_dump_json()}}}'

    head = json.dumps({"format": FORMAT, "version": _VERSION, "by": by, "n_passes": n_passes})
    lines = ",\n".join(line(*each) for each in outcomes.items())
    output.write(f'{head[:-1]}, "groups": [\n{lines}\n]}}\n'.encode())


def groups_of(
    content: dict[str, Any], name: str
) -> tuple[tuple[str, ...], dict[Key, Model | str], int]:
    """What `write_groups` was given."""
    check_version(content, name, _VERSION)
    with damage_reported(name):
        stored = _Groups.model_validate(content)
    outcomes: dict[Key, Model | str] = {
        group.key: model_of(group.model, name) if group.model else str(group.reason)
        for group in stored.groups
    }
    return stored.by, outcomes, stored.n_passes
