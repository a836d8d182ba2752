import os
from pathlib import Path

import nbformat
import pytest
from distributed import LocalCluster
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"


def execute(name, folder, **variables):
    """Run a notebook far from the repository, on few rows, and return its outputs."""
    notebook = nbformat.read(FOLDER / name, as_version=4)
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("DASK_")}
    environment = inherited | {"DLINEAR_NOTEBOOK_ROWS": "40000", **variables}
    client = NotebookClient(notebook, timeout=120, resources={"metadata": {"path": folder}})
    client.km = client.create_kernel_manager()
    client.km.ip = "127.0.0.1"
    client.execute(env=environment)
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def text_of(outputs):
    return "\n".join(each.get("text") or each.data.get("text/plain", "") for each in outputs)


def has_figure(outputs):
    return any("image/png" in output.get("data", {}) for output in outputs)


@pytest.fixture(scope="module")
def scheduler():
    loopback = "127.0.0.1:0"
    with LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=loopback,
        worker_dashboard_address=loopback,
    ) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.name)
def test_notebooks_are_stored_without_outputs(path):
    cells = nbformat.read(path, as_version=4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


def test_first_fit_falls_back_to_a_loopback_cluster(tmp_path):
    outputs = execute("1-first-fit.ipynb", tmp_path)
    assert "<Client: 'tcp://127.0.0.1:" in text_of(outputs)
    assert "Passes over the data: 1." in text_of(outputs)
    assert has_figure(outputs)
    assert (tmp_path / "data" / "delay.json").exists()


def test_rare_classes(tmp_path, scheduler):
    outputs = execute("2-rare-classes.ipynb", tmp_path, DASK_SCHEDULER_ADDRESS=scheduler)
    assert scheduler in text_of(outputs)
    assert "flags nothing" in text_of(outputs)
    assert has_figure(outputs)


def test_larger_than_memory_uses_the_configured_scheduler_and_folder(tmp_path, scheduler):
    shared = tmp_path / "shared"
    variables = {"DASK_SCHEDULER_ADDRESS": scheduler, "DLINEAR_NOTEBOOK_DATA": str(shared)}
    outputs = execute("3-larger-than-memory.ipynb", tmp_path, **variables)
    assert scheduler in text_of(outputs)
    assert "Rows: 40,000. Passes: 1." in text_of(outputs)
    assert "Converged: True" in text_of(outputs)
    assert has_figure(outputs)
    assert list((shared / "synthetic-scored").glob("*.parquet"))
