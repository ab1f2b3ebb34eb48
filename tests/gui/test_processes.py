"""Fresh processes, since one that has imported torchvision already would hide a crash."""

import psutil
import pytest
from support import run_python, save

UNGUARDED = """
import sys, time, napari
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication
from napari_fcdd.gui.plugin import open_dock

viewer = napari.Viewer()
viewer.open(sys.argv[2], plugin="napari")
viewer.open(sys.argv[1], plugin="napari-fcdd")
steps = open_dock(viewer)
while steps.workspace.runner.busy:
    QApplication.processEvents()
    time.sleep(0.02)
worker = steps.workspace.runner.process.child
print(steps.inspect.result.score, "torch" in sys.modules, flush=True)
viewer.close()
QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
worker.wait(10)
"""

CONSOLE = """
import sys, napari
viewer = napari.Viewer()
layer = viewer.open(sys.argv[2], plugin="napari")[0]
viewer.screenshot(flash=False)
import napari_fcdd as nf
print(nf.load(sys.argv[1]).predict(layer.data).score)
viewer.close()
"""

CRASH = """
import os
from napari_fcdd.gui.runner import Runner
runner = Runner()
print(runner.warm_up().child.pid, flush=True)
os._exit(0)
"""


def test_a_script_with_no_main_guard_runs_the_dock_without_torch(
    fcdd, fcdd_file, defective, tmp_path
):
    score, has_torch = run_python(
        UNGUARDED, fcdd_file, save(tmp_path / "a.png", defective[0])
    ).split()
    assert float(score) == pytest.approx(fcdd.predict(defective[0]).score, rel=1e-4)
    assert has_torch == "False"


def test_the_api_works_beside_an_open_viewer(fcdd, fcdd_file, defective, tmp_path):
    score = run_python(CONSOLE, fcdd_file, save(tmp_path / "a.png", defective[0]))
    assert float(score) == pytest.approx(fcdd.predict(defective[0]).score, rel=1e-4)


def test_the_worker_ends_when_the_viewer_dies(qtbot):
    worker = int(run_python(CRASH))

    def gone():
        try:
            return psutil.Process(worker).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    qtbot.waitUntil(gone, timeout=20_000)


DROPPED = """
import gc, time
from napari_fcdd.gui.runner import Runner
for _ in range(5):
    runner = Runner()
    runner.warm_up()
    runner.close()
    del runner
    gc.collect()
    litter = [bytes([255]) * size for size in range(16, 256) for _ in range(20)]
    time.sleep(0.1)
print("alive")
"""


def test_a_worker_may_end_after_its_dock_is_gone():
    assert run_python(DROPPED).strip() == "alive"
