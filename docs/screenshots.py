"""Run the demo in a real window and save the manual's pictures.

usage: xvfb-run -s "-screen 0 1500x900x24" python docs/screenshots.py
"""

import shutil
import tempfile
import time
from pathlib import Path

import napari
import PIL.Image
from qtpy.QtTest import QTest

from napari_fcdd.demo import write_fibres
from napari_fcdd.gui.plugin import open_dock

IMAGES = Path(__file__).parent / "images"


def settle():
    QTest.qWait(500)
    while not (steps.workspace.runner.free and steps.workspace.gallery.settled):
        QTest.qWait(200)
    QTest.qWait(500)


def save(name):
    settle()
    picture = PIL.Image.fromarray(viewer.screenshot(canvas_only=False, flash=False))
    picture.convert("RGB").save(IMAGES / name, optimize=True)


started = time.perf_counter()
viewer = napari.Viewer()
viewer.window.set_geometry(0, 0, 1500, 860)
viewer.open_sample("napari-fcdd", "fibres")
steps = open_dock(viewer)
settle()
print(f"The heat map showed after {time.perf_counter() - started:.0f} s.")

overlays = steps.workspace.overlays
overlays.zoom_to(overlays.selected_source(), (230, 900, 690, 1360))
save("demo.png")

steps.go_to(steps.explain)
steps.inspect.regions.native.cellClicked.emit(0, 0)
steps.explain.methods.boxes["layercam"].value = steps.explain.visible_only.value = True
steps.explain.compare.native.click()
save("explainers.png")

with tempfile.TemporaryDirectory() as folder:
    viewer.layers.clear()
    page, parts = steps.review, write_fibres(Path(folder, "fibres"), 20, (480, 640), defects=2)
    shutil.rmtree(parts / "masks")
    page.files.images.value, page.files.folder.value = parts, Path(folder, "review")
    page.files.create.native.click()
    settle()
    page.review.set_order("Highest score")
    page.order.value = page.review.order
    settle()
    page.accept.native.click()
    save("review.png")

    steps.go_to(steps.compare)
    steps.compare.kinds.boxes["lbp-svm"].value = True
    steps.compare.compare.native.click()
    save("compare.png")
    page.close_project()
viewer.close()
