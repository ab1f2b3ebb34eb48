import socket
import time

import distributed
import numpy as np
import psutil
import pytest
import tifffile
from support import SHAPE, read_rows, save

import napari_fcdd as nf
from napari_fcdd.batch import cluster
from napari_fcdd.demo import fibres
from napari_fcdd.models.fcdd import Fcdd

LOCAL = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}


def test_a_worker_dies_in_mid_run_and_the_results_are_the_same(fcdd, tmp_path, monkeypatch):
    monkeypatch.setattr(Fcdd, "block", 40)
    for number in range(14):
        save(tmp_path / f"in/{number:02}.png", fibres(number, number % 2, SHAPE)[0])
    save(tmp_path / "in/large.png", fibres(1, 3, (500, 700))[0])
    (tmp_path / "in/05.png").write_text("damaged")
    nf.predict_files(fcdd, tmp_path / "in", tmp_path / "here", maps=True)

    with distributed.LocalCluster(n_workers=2, **LOCAL) as workers:
        victims = [next(iter(workers.workers.values())).pid]

        def kill_one(step):
            if step.done == 2 and victims:
                psutil.Process(victims.pop()).kill()

        options = {"maps": True, "scheduler": workers.scheduler_address, "progress": kill_one}
        nf.predict_files(fcdd, tmp_path / "in", tmp_path / "there", **options)
    assert not victims
    here, there = (read_rows(tmp_path / side / "results.csv") for side in ("here", "there"))
    assert [(n, row["verdict"]) for n, row in there.items()] == [
        (n, r["verdict"]) for n, r in here.items()
    ]
    for name in here.keys() - {"05.png"}:
        maps = (tifffile.imread(tmp_path / side / f"maps/{name}.tif") for side in ("here", "there"))
        np.testing.assert_allclose(*maps, atol=1e-3)


def test_a_result_that_is_slow_to_arrive_still_arrives(fcdd, parts, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_POLL_SECONDS", 1e-4)
    deadline = time.monotonic() + 30

    def listener(step):
        assert time.monotonic() < deadline

    with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOCAL) as workers:
        options = {"scheduler": workers.scheduler_address, "progress": listener}
        assert nf.predict_files(fcdd, parts / "test/good", tmp_path, **options) == {"good": 4}


def test_an_absent_scheduler_is_named_and_earlier_results_stay(fcdd, parts, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    (tmp_path / "results.csv").write_text("earlier")
    with socket.socket() as silent, pytest.raises(nf.InputError, match="no Dask scheduler"):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        nf.predict_files(fcdd, parts / "test/good", tmp_path, scheduler=address)
    assert (tmp_path / "results.csv").read_text() == "earlier"
