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

PAGE = Path(__file__).parents[2] / "docs" / "cluster.md"


@pytest.mark.slow
def test_the_page_leads_from_no_cluster_to_a_finished_job(tmp_path):
    walk = PAGE.read_text().partition("## From no cluster")[2].partition("\n## ")[0]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    walk = walk.replace("8786", str(port)).replace("8787", "0")
    (tmp_path / "job.toml").write_text(re.search(r"```toml\n(.*?)```", walk, re.DOTALL)[1])
    script = "".join(re.findall(r"```sh\n(.*?)```", walk, re.DOTALL))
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
    assert "done, after" in (tmp_path / "printed").read_text()
    assert dl.load(tmp_path / "runs" / "first" / "model.json").n_rows_ == 160_000
