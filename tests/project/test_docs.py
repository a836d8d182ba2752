"""The programs in the manual run as they are written, on a sample of the flights."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.clusters import dlinear
from workflows.documents import simulate_documents
from workflows.policies import simulate_policies

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
ON_THE_DEMO_DATA = [page for page in PAGES if '"workflows/data/' in page.read_text()]


@pytest.fixture(scope="module")
def workflows(tmp_path_factory, flights):
    folder = tmp_path_factory.mktemp("workflows")
    for job in (ROOT / "workflows").glob("*.toml"):
        shutil.copy(job, folder)
    tables = {
        "flights": flights[::16],
        "policies": simulate_policies(10_000),
        "documents": simulate_documents(2_000),
    }
    for name, rows in tables.items():
        (folder / "data" / name).mkdir(parents=True)
        rows.to_parquet(folder / "data" / name / "0.parquet", index=False)
    return folder


def commands_in(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("dlinear ")]


@pytest.mark.slow
@pytest.mark.parametrize("page", ON_THE_DEMO_DATA, ids=lambda page: page.name)
@pytest.mark.filterwarnings(
    "ignore::dlinear.errors.FitWarning", "ignore::dlinear.errors.PredictionWarning"
)
def test_the_programs_run(page, workflows, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    os.symlink(workflows, "workflows")
    names = {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(block, names)
        for arguments in commands_in(block) if language == "sh" else ():
            if arguments[0] == "submit":
                arguments += ["--scheduler", request.getfixturevalue("cluster").address]
            outcome = dlinear(*arguments)
            assert outcome.code == 0, outcome.err
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
