"""A process that has read from a store can fork, and can end while a request is stalled."""

import json
import signal
import subprocess
import sys
import time

import pytest

from tests.fetches import write_table

pytestmark = pytest.mark.slow

OPEN = """
import json, multiprocessing, signal, sys
from dlinear.sources.inputs import open_files, ParquetSource

def count():
    table = open_files(ParquetSource(sys.argv[1], storage_options=json.loads(sys.argv[2])))
    return sum(len(batch.rows) for piece in table.pieces(["y"]) for batch in piece.read(2**16))
"""
FORK = """
count()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply_async(count).get(60))
"""
INTERRUPT = """
signal.signal(signal.SIGALRM, signal.default_int_handler)
count()
"""


def start(program, store, folder):
    arguments = [store.url(folder), json.dumps(store.storage_options)]
    command = [sys.executable, "-c", OPEN + program, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_forked_process_reads_too(store, bucket):
    with start(FORK, store, write_table(bucket / "t", 2, 100)) as process:
        printed, errors = process.communicate()
        assert printed == "200\n", errors


def test_an_interrupt_does_not_wait_for_a_stalled_request(store, bucket):
    store.behave(stall_share=1, stall_seconds=600, only="part-1")
    with start(INTERRUPT, store, write_table(bucket / "t", 2, 100)) as process:
        try:
            while process.poll() is None and not any(
                "part-1" in r.key for r in store.take_record()
            ):
                time.sleep(0.02)
            process.send_signal(signal.SIGALRM)
            assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
