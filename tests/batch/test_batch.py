import csv
import signal
import subprocess
import sys
import time

import numpy as np
import PIL.Image
import pytest
import tifffile
from support import SHAPE, read_rows, save

import napari_fcdd as nf
from napari_fcdd.batch import inputs
from napari_fcdd.demo import fibres
from napari_fcdd.models.fcdd import Fcdd


@pytest.fixture
def passes(monkeypatch):
    """Notes each run of the network."""
    noted, read = [], Fcdd.read
    monkeypatch.setattr(Fcdd, "read", lambda *arguments: noted.append(1) or read(*arguments))
    return noted


def test_regions_overlays_and_the_report(fcdd, defective, tmp_path):
    name = "=<b>1.tif"
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in" / name, defective[0], resolution=(5e3, 5e3), resolutionunit=3)
    save(tmp_path / "in/fine.png", fibres(300, shape=SHAPE)[0])
    nf.predict_files(fcdd, tmp_path / "in", tmp_path / "in/out", overlays=True)
    assert nf.predict_files(fcdd, tmp_path / "in", tmp_path / "in/out").total() == 2

    (region,) = fcdd.predict(defective[0]).regions
    with (tmp_path / "in/out/regions.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert (row["image"], int(row["top"])) == (f"'{name}", region.box[0])
    assert float(row["area_um2"]) == pytest.approx(4 * region.area)
    fraction = read_rows(tmp_path / "in/out/results.csv")[f"'{name}"]["area_fraction"]
    assert float(fraction) == pytest.approx(region.area / defective[0].size)
    overlay = np.asarray(PIL.Image.open(tmp_path / f"in/out/overlays/{name}.jpg")).astype(int)
    reddened = np.argwhere(overlay[..., 0] - overlay[..., 2] > 40).mean(axis=0)
    assert np.abs(reddened - np.argwhere(defective[1]).mean(axis=0)).max() < 8
    page = (tmp_path / "in/out/report.html").read_text(encoding="utf-8")
    assert "Rejected 1 of 2 (50.0%" in page and "=&lt;b&gt;1.tif" in page


def test_a_killed_run_is_resumed_with_no_row_lost_or_doubled(fcdd, fcdd_file, tmp_path, passes):
    for number in range(40):
        save(tmp_path / f"in/{number:02}.png", fibres(number, number % 2, SHAPE)[0])
    table = tmp_path / "out/results.csv"
    command = "predict", fcdd_file, tmp_path / "in", "-o", table.parent, "--maps"
    start = "from napari_fcdd.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", start, *command]) as process:
        while process.poll() is None and not (table.exists() and len(read_rows(table)) > 3):
            time.sleep(0.01)
        process.kill()
    with (table.parent / ".journal.jsonl").open("a") as journal:
        journal.write('{"run": "cut sho')
    save(tmp_path / "in/00.png", fibres(99, 1, SHAPE)[0])
    nf.predict_files(nf.load(fcdd_file), tmp_path / "in", table.parent, maps=True)
    assert 1 < len(passes) < 40
    assert len(table.read_text().splitlines()) == 41
    assert read_rows(table)["00.png"]["verdict"] == "defect"
    assert len(list(table.parent.glob("maps/*.png.tif"))) == 40


def test_two_models_results_are_never_mixed(fcdd, parts, tmp_path, passes):
    nf.predict_files(fcdd, parts / "test/defective", tmp_path, maps=True)
    one = parts / "test/defective/synthetic_104.png"
    assert nf.predict_files(fcdd, one, tmp_path, maps=True) == {"defect": 1}
    assert (len(passes), len(list(tmp_path.glob("maps/*")))) == (4, 4)
    assert nf.predict_files(fcdd.with_threshold(1e3), one, tmp_path) == {"good": 1}
    assert not list(tmp_path.glob("maps/*"))


def test_running_out_of_memory_costs_one_row(fcdd, parts, tmp_path, monkeypatch):
    failures, read = [RuntimeError("DefaultCPUAllocator: can't allocate memory")], Fcdd.read

    def failing_once(*arguments):
        if failures:
            raise failures.pop()
        return read(*arguments)

    monkeypatch.setattr(Fcdd, "read", failing_once)
    assert nf.predict_files(fcdd, parts / "test/good", tmp_path) == {"error": 1, "good": 3}
    assert (
        "100.png: Out of memory"
        in next(iter(read_rows(tmp_path / "results.csv").values()))["reason"]
    )


def test_watching_waits_for_half_written_files(fcdd, defective, tmp_path, monkeypatch):
    for name, value in {"POLL": 0.01, "QUIET": 0.03, "PATIENCE": 1}.items():
        monkeypatch.setattr(inputs, name, value)
    whole = save(tmp_path / "whole.png", defective[0]).read_bytes()
    (folder := tmp_path / "camera").mkdir()

    def verdicts():
        return {name: row["verdict"] for name, row in read_rows(tmp_path / "results.csv").items()}

    def camera():
        (folder / "a.png").write_bytes(whole[:5000])
        (folder / "broken.png").write_bytes(whole[:99])
        yield from range(20)
        assert verdicts() == {}
        (folder / "a.png").write_bytes(whole)
        yield from iter(lambda: verdicts() == {"a.png": "defect", "broken.png": "error"}, True)
        save(folder / "a.png", fibres(300, shape=SHAPE)[0])
        yield from iter(lambda: verdicts().get("a.png") == "good", True)
        signal.raise_signal(signal.SIGINT)

    steps, deadline = camera(), time.monotonic() + 30

    def listener(step):
        assert time.monotonic() < deadline
        if step.stage.startswith("Watching"):
            next(steps)

    counts = nf.predict_files(fcdd, folder, tmp_path, watch=True, progress=listener)
    assert counts == {"good": 1, "error": 1}
    assert (tmp_path / "report.html").exists()
