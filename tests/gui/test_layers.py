import threading

import dask.array
import napari
import numpy as np
import pytest
import tifffile
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtGui import QWindow
from qtpy.QtWidgets import QApplication, QWidget
from support import SHAPE, distance_to, read_rows

from napari_fcdd.demo import fibres
from napari_fcdd.gui.controls import Page
from napari_fcdd.gui.plugin import open_dock
from napari_fcdd.gui.viewer import layers, picture
from napari_fcdd.gui.viewer.source import Source
from napari_fcdd.header import Threshold


def test_every_plane_of_a_lazy_series_is_read_off_the_main_thread(
    inspected, fcdd, defective, slow_regions
):
    photos = np.stack([fibres(300, shape=SHAPE)[0], defective[0]] * 2).reshape(2, 2, *SHAPE)
    readers = []

    def read(block):
        readers.append(threading.current_thread())
        return block

    series = dask.array.from_array(photos, (1, 1, -1, -1)).map_blocks(read, meta=photos[:0])
    inspected.viewer.add_image(series, name="series")
    form = inspected.steps.inspect.stack
    with dask.config.set(scheduler="synchronous"):
        readers.clear()
        inspected.press(form.run)
    assert readers and threading.main_thread() not in readers
    assert form.planes.to_dict("list")["verdict"] == ["good", "defect"] * 2
    heat = inspected.layer("heat maps").data
    np.testing.assert_allclose(heat[1, 1], fcdd.predict(defective[0]).heatmap, atol=1e-3)
    form.planes.native.cellClicked.emit(3, 0)
    assert inspected.viewer.dims.current_step[:2] == (1, 1)

    gate = slow_regions()
    inspected.workspace.set_threshold(Threshold(value=1.01 * fcdd.threshold))
    inspected.qtbot.waitUntil(lambda: form.planes.to_dict("list")["regions"] == ["…"] * 4)
    gate.released.set()
    inspected.wait_for_regions()
    assert [int(count) for count in form.planes.to_dict("list")["regions"]] == [0, 1] * 2

    other_job = threading.Event()
    inspected.workspace.runner.run_here(lambda _: other_job.wait(10), lambda _: None)
    inspected.workspace.set_threshold(Threshold(value=0))
    inspected.qtbot.waitUntil(lambda: form.summary.value == "4 defect")
    other_job.set()
    inspected.wait()


def test_sizes_come_from_the_file_or_are_typed(ui, fcdd_file, defective, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", defective[0], resolution=(2500, 2500), resolutionunit=3)
    ui.viewer.open(tmp_path / "a.tif")
    ui.load(fcdd_file)
    page = ui.steps.inspect
    area = page.result.regions[0].area
    assert page.result.regions[0].area_um2 == pytest.approx(16 * area)
    page.pixel_size.value = "0,5"
    page.pixel_size.native.editingFinished.emit()
    ui.qtbot.waitUntil(lambda: page.result.regions[0].area_um2 == area / 4)
    monkeypatch.setattr(Page, "ask_save", lambda *_: tmp_path / "r.csv")
    ui.press(page.save_sizes)
    assert float(read_rows(tmp_path / "r.csv")["a"]["area_um2"]) == area / 4


def test_a_large_images_map_fills_in_from_the_visible_area(ui, fcdd_file, tmp_path, monkeypatch):
    monkeypatch.setattr(picture, "_LONGEST_PLAIN", 2000)
    photo, mask = fibres(9, 1, (120, 8160))
    tifffile.imwrite(tmp_path / "strip.tif", photo)
    ui.load(fcdd_file)
    page, parts = ui.steps.inspect, []
    page.open_file(tmp_path / "strip.tif")
    ui.wait()
    ui.workspace.overlays.zoom_to(ui.workspace.overlays.selected_source(), (0, 8060, 50, 8160))
    ui.workspace.runner.progressed.connect(
        lambda step: step.partial and parts.append(step.partial[2])
    )
    ui.press(page.inspect)
    assert [columns.start for _, columns in parts] == [680, 340, 0]
    heat = ui.layer("heat map")
    assert heat.multiscale and ui.layer("strip.tif").multiscale
    assert [level.max() for level in heat.data] == [np.float32(page.result.score)] * 2
    hottest = np.unravel_index(heat.data[0].argmax(), heat.data[0].shape)
    assert distance_to(mask, heat.data_to_world(hottest)) < 12
    assert layers.is_large(page.result.geometry)
    assert page.regions.native.rowCount() == len(page.result.regions) > 0
    assert len(ui.layer("defect outlines").data)


def test_slow_regions_do_not_block_and_an_outdated_answer_is_dropped(inspected, slow_regions):
    ui, page, gate = inspected, inspected.steps.inspect, slow_regions()
    ui.workspace.set_threshold(Threshold(value=page.result.score / 2))
    ui.qtbot.waitUntil(gate.started.is_set)
    assert "measuring" in page.details.value and not len(ui.layer("defect outlines").data)
    ui.workspace.set_threshold(Threshold(value=page.result.score * 2))
    ui.qtbot.waitUntil(lambda: page.verdict.value == "good")
    gate.released.set()
    ui.qtbot.waitUntil(lambda: "measuring" not in page.details.value)
    assert "region" not in page.details.value and not len(ui.layer("defect outlines").data)


def test_two_viewers_keep_their_own_models_and_layers(inspected):
    other = napari.Viewer()
    try:
        steps = open_dock(other)
        other.add_image(np.zeros((8, 8)))
        inspected.press(inspected.steps.inspect.inspect)
        assert (steps.workspace.model, len(other.layers)) == (None, 1)
        assert (inspected.steps.inspect.verdict.value, len(inspected.viewer.layers)) == (
            "defect",
            3,
        )
    finally:
        other.close()


def test_names_are_shown_as_text_not_as_markup(inspected):
    from qtpy.QtCore import Qt
    from qtpy.QtWidgets import QLabel

    inspected.source.name = "<h1>big"
    inspected.press(inspected.steps.inspect.inspect)
    inspected.workspace.complain("<h1>big.png: cannot be read")
    showing = [label for label in inspected.steps.findChildren(QLabel) if "<h1>" in label.text()]
    assert [label.textFormat() for label in showing] == [Qt.TextFormat.PlainText] * 2


def test_channels_in_front_are_one_colour_image_to_a_colour_model(ui):
    layer = ui.viewer.add_image(np.arange(2 * 3 * 8 * 9, dtype=np.uint8).reshape(2, 3, 8, 9))
    first, second = Source.planes(layer, colour=True)
    np.testing.assert_array_equal(
        second.image(colour=True).pixels, np.moveaxis(layer.data[1], 0, 2)
    )
    assert (first.index, len(Source.planes(layer, colour=False))) == ((0, 0), 6)


def test_the_first_result_opens_no_window_of_its_own(ui, fcdd_file, defective):
    shown = []

    class Watcher(QObject):
        def eventFilter(self, target, event):
            if event.type() == QEvent.Type.Show and isinstance(target, QWindow):
                shown.append(target.objectName())
            return False

    ui.viewer.add_image(defective[0])
    QApplication.instance().installEventFilter(watcher := Watcher())
    ui.load(fcdd_file)
    QApplication.instance().removeEventFilter(watcher)
    assert len(ui.layer("defect outlines").data) and not shown
    assert not any(
        widget.testAttribute(Qt.WidgetAttribute.WA_DontShowOnScreen)
        for widget in ui.steps.window().findChildren(QWidget)
    )
