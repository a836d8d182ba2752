"""The programs in the manual run as they are written, and print what the manual shows."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clusters import dlinear

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
# These need servers, and have tests of their own.
_APART = {ROOT / "docs" / name for name in ("cluster.md", "docker.md", "stores.md")}
_BLOCK = re.compile(r"```(python|sh|text)\n(.*?)```", re.DOTALL)
WITH_PROGRAMS = [
    page for page in PAGES if page not in _APART and re.search("```(python|sh)", page.read_text())
]


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.fixture(scope="module")
def workflows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workflows")
    for job in (ROOT / "workflows").glob("*.toml"):
        shutil.copy(job, folder)
    subprocess.check_call([sys.executable, ROOT / "workflows" / "tables.py", folder / "data"])
    return folder


def commands_in(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dlinear ")]


def shows(printed, shown):
    """Whether `shown` is a part of `printed`, but for spaces. In it, `...` stands for any text."""
    pieces = ("".join(piece.split()) for piece in shown.split("..."))
    return bool(re.search(".*".join(map(re.escape, pieces)), "".join(printed.split())))


def test_only_what_was_printed_passes_for_output():
    assert shows("a  1.5\nb  2.5\nc  3.5", "a 1.5\n...\nc 3.5")
    assert not shows("a  1.5\nb  2.5\nc  3.5", "a 1.5\nc 3.5")
    assert not shows("a  1.5", "a 1.6")


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_PROGRAMS, ids=name_of)
@pytest.mark.filterwarnings(
    "ignore::dlinear.errors.FitWarning", "ignore::dlinear.errors.PredictionWarning"
)
def test_the_programs_run(page, workflows, tmp_path, monkeypatch, capsys, request):
    """A block of text is the output of the program before it. `# refused` marks one that fails."""
    monkeypatch.chdir(tmp_path)
    os.symlink(workflows, "workflows")
    assert "```text" in page.read_text(), "a page with a program shows some of its output"
    names, printed = {}, ""
    for language, block in _BLOCK.findall(page.read_text()):
        if language == "text":
            assert shows(printed, block), printed
            continue
        if language == "python":
            exec(block, names)
        printed = capsys.readouterr().out
        for arguments in commands_in(block) if language == "sh" else ():
            if arguments[0] == "submit":
                arguments += ["--scheduler", request.getfixturevalue("cluster").address]
            outcome = dlinear(*arguments)
            assert (outcome.code != 0) == ("# refused" in block), outcome.err
            printed += outcome.out + outcome.err


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
