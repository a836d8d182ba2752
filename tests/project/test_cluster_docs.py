"""The walk through docs/cluster.md, run as it is written but for its ports."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import dlinear as dl
from tests.clusters import PATIENCE
from tests.project.test_docs import shows

PAGE = Path(__file__).parents[2] / "docs" / "cluster.md"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


@pytest.mark.slow
def test_the_page_leads_from_no_cluster_to_a_finished_job(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    page = PAGE.read_text().replace("8786", str(port)).replace("8787", "0")
    (tmp_path / "job.toml").write_text(blocks(page, "toml")[0])
    script = "".join(
        f"python - <<'END'\n{block}END\n" if language == "python" else block
        for language, block in re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL)
    )
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DASK_TEMPORARY_DIRECTORY": str(tmp_path),
        "DASK_DLINEAR__TIMEOUTS__CONNECT": str(PATIENCE),
        "DASK_DLINEAR__TIMEOUTS__HEARTBEAT": str(PATIENCE),
    }
    with open(tmp_path / "printed", "w") as printed:
        shell = subprocess.Popen(
            ["bash", "-ec", script],
            cwd=tmp_path,
            env=environment,
            stdout=printed,
            start_new_session=True,
        )
    try:
        assert shell.wait(2 * PATIENCE) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    output = (tmp_path / "printed").read_text()
    for shown in blocks(page, "text"):
        assert shows(output, shown), output
    assert dl.load(tmp_path / "runs" / "first" / "model.json").n_rows_ == 160_000
