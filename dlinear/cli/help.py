"""The layout of `--help`: a command's docstring as it is written, then its flags in panels."""

import inspect
from collections import defaultdict
from dataclasses import fields, is_dataclass
from typing import Any

from typer.core import TyperCommand

from dlinear.estimators import parameters

_GENERAL = "Options"


class Command(TyperCommand):
    """A flag's panel is its `rich_help_panel`. A docstring ends with an example."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        required = [each for each in self.params if each.required or _is_argument(each)]
        return [*map(_spelling, required), "[OPTIONS]"]

    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        formatter.write(f"\n{inspect.cleandoc(self.help or '')}\n")

    def format_options(self, ctx: Any, formatter: Any) -> None:
        # Elsewhere, a parameter that is left out keeps the value in the model's file.
        defaults = _estimator_defaults() if self.name == "fit" else {}
        panels = defaultdict(list)
        each: Any
        for each in self.get_params(ctx):
            title = "Arguments" if _is_argument(each) else getattr(each, "rich_help_panel", None)
            default = _shown(defaults.get(each.name, each.default))
            text = f"{each.help} Default: {default}." if default else each.help
            panels[title or _GENERAL].append((_spelling(each), text))
        for title, rows in panels.items():
            with formatter.section(title):
                formatter.write_dl(rows, col_max=24)


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _spelling(parameter: Any) -> str:
    if _is_argument(parameter):
        name = parameter.name.upper() + "..." * (parameter.nargs != 1)
        return name if parameter.required else f"[{name}]"
    if parameter.is_flag:
        return ", ".join([*parameter.opts, *parameter.secondary_opts])
    flag = parameter.opts[0]
    return f"{flag} {parameter.metavar or flag.rpartition('-')[2].upper()}"


def _shown(default: Any) -> str | None:
    """None where the default is to do without, which needs no mention."""
    if isinstance(default, bool):
        return "on" if default else None
    if isinstance(default, int | float):
        return f"{default:g}"
    return default if isinstance(default, str) else None


def _estimator_defaults() -> dict[str, Any]:
    """The estimators' defaults. `cv` is left out, since a search is off without that flag."""
    classes = filter(is_dataclass, vars(parameters).values())
    return {f.name: f.default for each in classes for f in fields(each) if f.name != "cv"}
