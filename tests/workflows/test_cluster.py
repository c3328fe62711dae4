"""Any chunk size and any number of workers give the same cells."""

import os
import signal
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import LocalCluster
from support import fairmap

from fairmap.files import source

pytestmark = pytest.mark.slow


@pytest.fixture
def parts(loan_map, new_loans, in_folder):
    loan_map.save("map")
    Path("in").mkdir()
    for k in range(20):
        new_loans[200 * k :][:200].to_parquet(f"in/part-{k:02}.parquet", index=False)
    return loan_map.transform(new_loans)


def test_a_dask_frame(loan_map, new_loans):
    mapped = loan_map.transform(dd.from_pandas(new_loans, npartitions=5))
    assert "sex" not in mapped.columns
    pd.testing.assert_frame_equal(
        mapped.compute(scheduler="sync"), loan_map.transform(new_loans), check_dtype=False
    )


def test_the_size_of_a_chunk_changes_nothing(parts, new_loans, monkeypatch):
    new_loans.to_csv("in.csv", index=False)
    fairmap("apply", "map", "in.csv", "-o", "whole.csv")
    monkeypatch.setattr(source, "_CHUNK_CELLS", 15 * 171)
    fairmap("apply", "map", "in.csv", "-o", "pieces.csv")
    fairmap("apply", "map", "in", "-o", "pieces.parquet")
    assert Path("whole.csv").read_text() == Path("pieces.csv").read_text()
    assert pd.read_csv("whole.csv")["income"].equals(parts["income"])
    pd.testing.assert_frame_equal(pd.read_parquet("pieces.parquet"), parts, check_dtype=False)


def test_local_workers(parts):
    fairmap("apply", "map", "in", "-o", "out", "--workers", 2)
    pd.testing.assert_frame_equal(pd.read_parquet("out"), parts, check_dtype=False)
    assert "--force" in fairmap("apply", "map", "in", "-o", "out", status=2).stderr
    assert "overlaps" in fairmap("apply", "map", "in", "-o", ".", "--force", status=2).stderr


def test_a_worker_is_killed_midway(parts, in_folder):
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **local) as cluster:
        victim, written_then = cluster.workers[0].pid, []

        def kill():
            deadline = time.monotonic() + 120
            while len(written := list(in_folder.glob(".draft-*/part-*"))) < 4 and time.monotonic() < deadline:
                time.sleep(0.005)
            os.kill(victim, signal.SIGKILL)
            written_then.append(len(written))

        (killer := threading.Thread(target=kill)).start()
        fairmap("apply", "map", "in", "-o", "out", "--scheduler", cluster.scheduler_address)
        killer.join()
    assert 4 <= written_then[0] < 20
    assert sorted(path.name for path in Path("out").iterdir()) == [f"part-{k:02}.parquet" for k in range(20)]
    pd.testing.assert_frame_equal(pd.read_parquet("out"), parts, check_dtype=False)
