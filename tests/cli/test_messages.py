"""Flags are named only by the command line, which respells the parameters in a message."""

import re
from pathlib import Path

import pytest

import dlinear
from dlinear.errors import DataError
from tests import clusters

PACKAGE = Path(dlinear.__file__).parent


def test_no_flag_is_named_outside_the_command_line():
    named = [
        f"{path.relative_to(PACKAGE)}: {flag}"
        for path in PACKAGE.rglob("*.py")
        if path.parent != PACKAGE / "cli"
        for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", path.read_text())
    ]
    assert named == []


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Leave it out with `features`.", "Leave it out with --features."),
        ("Set `l1_ratio`, or `nulls`.", "Set --l1-ratio, or --null."),
        ('Set missing="drop", or alpha=0.5.', "Set --missing drop, or --alpha 0.5."),
        ("Use overwrite=True or standardize=False.", "Use --overwrite or --no-standardize."),
        ('Pass separator=";" (skip=N).', "Pass --separator ';' (--skip N)."),
        ("alphas=[0.1, 1] is short.", "--alphas 0.1,1 is short."),
        ('Set nulls=["", "?"].', "Set --null '' --null '?'."),
        ("The fit's `tol` isn't met.", "The fit's --tol isn't met."),
        ("Give `keep` to `predict`.", None),  # not flags of this command
        ("Column 'x `tol`' holds 'a cv=3' in runs/alpha=1/ and in cv=2/a.", None),
    ],
)
def test_parameters_become_flags_and_the_users_text_stays(monkeypatch, message, shown):
    def refuse(*_):
        raise DataError(message)

    monkeypatch.setattr("dlinear.estimators.loading.make_estimator", refuse)
    refusal = clusters.dlinear("fit", "linear", "data", "--target", "y")
    assert refusal.err == f"Error: {shown or message}\n"
