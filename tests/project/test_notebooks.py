import json
import os
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = [pytest.mark.slow, pytest.mark.long]

FOLDER = Path(__file__).parents[2] / "notebooks"


def outputs_of(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def execute(name, folder, **variables):
    """Run a notebook far from the repository, and return its outputs."""
    notebook = nbformat.read(FOLDER / name, as_version=4)
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("DASK_")}
    client = NotebookClient(notebook, timeout=120, resources={"metadata": {"path": folder}})
    client.km = client.create_kernel_manager()
    client.km.ip = "127.0.0.1"
    client.execute(env=inherited | variables)
    return outputs_of(notebook)


def text_of(outputs):
    return "\n".join(each.get("text") or each.data.get("text/plain", "") for each in outputs)


def has_figure(outputs):
    return any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.name)
def test_notebooks_are_stored_with_their_output_and_no_path(path):
    outputs = outputs_of(nbformat.read(path, as_version=4))
    assert has_figure(outputs)
    assert not re.search(r"(?<![\w/])/\w+/\w+|127\.0\.0\.1", text_of(outputs))


def test_first_fit(tmp_path):
    outputs = execute("1-first-fit.ipynb", tmp_path)
    assert "converged, 1 pass" in text_of(outputs)
    assert has_figure(outputs)
    assert (tmp_path / "data" / "delay.json").exists()


def test_rare_classes(tmp_path):
    outputs = execute("2-rare-classes.ipynb", tmp_path)
    assert "flags nothing" in text_of(outputs)
    assert has_figure(outputs)


def test_larger_than_memory_uses_the_configured_scheduler_and_folder(tmp_path, cluster):
    shared, n_reads = tmp_path / "shared", len(cluster.reads())
    variables = {"DASK_SCHEDULER_ADDRESS": cluster.address, "DLINEAR_NOTEBOOK_DATA": str(shared)}
    outputs = execute(
        "3-larger-than-memory.ipynb", tmp_path, DLINEAR_NOTEBOOK_ROWS="40000", **variables
    )
    assert len(cluster.reads()) > n_reads
    assert "Rows: 40,000. Passes: 1." in text_of(outputs)
    assert "Converged: True" in text_of(outputs)
    assert has_figure(outputs)
    assert list((shared / "synthetic-scored").glob("*.parquet"))


def test_cluster_and_store(tmp_path, cluster, store, bucket):
    outputs = execute(
        "4-cluster-and-store.ipynb",
        tmp_path,
        DASK_SCHEDULER_ADDRESS=cluster.address,
        DLINEAR_NOTEBOOK_DATA=store.url(bucket),
        DLINEAR_NOTEBOOK_STORAGE=json.dumps(store.storage_options),
    )
    assert "Scored 2,164 bookings." in text_of(outputs)
    assert has_figure(outputs)
    assert list((bucket / "prices").glob("*.parquet"))
    assert not (tmp_path / "data").exists()
