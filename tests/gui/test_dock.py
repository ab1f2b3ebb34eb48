from types import SimpleNamespace

import dask.array
import numpy as np
import PIL.Image
import pytest
from support import EPOCHS, SHAPE, peak, read_rows, save

import napari_fcdd as nf
from napari_fcdd.demo import fibres
from napari_fcdd.gui.controls import Page
from napari_fcdd.gui.plugin import open_dock
from napari_fcdd.header import Threshold
from napari_fcdd.progress import Progress


def test_training_in_the_dock_gives_the_apis_score(
    ui, parts, fcdd, defective, tmp_path, monkeypatch
):
    page = ui.steps.train
    ui.viewer.add_image(defective[0])
    assert not ui.steps.inspect.inspect.enabled
    page.data.images.value, page.recipe.fields["epochs"].value = parts / "train", str(EPOCHS)
    ui.qtbot.waitUntil(lambda: page.data.counts.value == "good: 8 · defective: 8 · masks: 8")
    ui.press(page.train)
    assert page.losses[-1] < page.losses[0]
    expected = fcdd.predict(defective[0])
    assert ui.steps.inspect.result.score == pytest.approx(expected.score, rel=1e-4)
    assert (ui.steps.inspect.verdict.value, ui.steps.tabs.currentIndex()) == ("defect", 1)
    np.testing.assert_allclose(ui.layer("heat map").data, expected.heatmap, atol=1e-3)
    assert ui.steps.inspect.threshold.histogram.canvas is None  # it is folded away
    for plot in (page.curve, ui.steps.inspect.threshold.histogram):
        ui.bring_into_sight(plot)
        assert plot.canvas.figure.axes[0].lines

    ui.steps.inspect.threshold.rule.value = "youden"
    monkeypatch.setattr(Page, "ask_save", lambda *_: tmp_path / "m.fcdd")
    ui.press(ui.steps.model_bar.save)
    assert nf.load(tmp_path / "m.fcdd").threshold == pytest.approx(
        fcdd.with_threshold("youden").threshold, rel=1e-3
    )


def test_on_screen_the_map_lies_on_the_defect_and_a_good_part_is_clear(inspected, defective):
    def reddened():
        picture = inspected.viewer.export_figure(flash=False).astype(int)
        return np.argwhere(picture[..., 0] - picture[..., 2] > 40) * SHAPE[0] / len(picture)

    assert np.abs(reddened().mean(axis=0) - np.argwhere(defective[1]).mean(axis=0)).max() < 8
    np.testing.assert_array_equal(inspected.source.data, defective[0])
    limits = inspected.layer("heat map").contrast_limits
    inspected.viewer.add_image(fibres(300, shape=SHAPE)[0])
    inspected.press(inspected.steps.inspect.inspect)
    assert (inspected.steps.inspect.verdict.value, len(reddened())) == ("good", 0)
    assert inspected.layer("heat map").contrast_limits == limits


def test_moving_the_threshold_runs_no_model(inspected):
    page, outlines = inspected.steps.inspect, inspected.layer("defect outlines")
    assert (page.regions.shape[0], len(outlines.data) > 3) == (1, True)
    with inspected.qtbot.assertNotEmitted(inspected.workspace.runner.started):
        page.threshold.histogram._handlers["motion_notify_event"](
            SimpleNamespace(button=1, xdata=500)
        )
        inspected.qtbot.waitUntil(lambda: page.verdict.value == "good")
        inspected.wait_for_regions()
        assert (page.regions.shape[0], len(outlines.data)) == (0, 0)
        assert page.threshold.confusion() == [[8, 0], [8, 0]]
        page.threshold.slider.value = 600
        inspected.qtbot.waitUntil(lambda: page.verdict.value == "defect")


def test_a_rate_rule_that_the_model_cannot_keep_is_refused(ui, paper, tmp_path):
    paper.save(tmp_path / "paper.fcdd")
    ui.load(tmp_path / "paper.fcdd")
    rule = ui.steps.inspect.threshold.rule
    rule.value = "false-rejects"
    assert "Train it again" in ui.message
    assert (rule.value, ui.workspace.threshold) == ("paper", paper.threshold)


def test_results_follow_the_layers_place_and_units(ui, fcdd_file, defective):
    source = ui.viewer.add_image(
        defective[0], scale=(2, 2), translate=(50, -30), rotate=20, units="um"
    )
    ui.load(fcdd_file)
    page, heat = ui.steps.inspect, ui.layer("heat map")
    region = page.result.regions[0]
    assert region.area_um2 == pytest.approx(4 * region.area)
    source.translate = (400, 7)
    for layer in (heat, ui.layer("defect outlines")):
        np.testing.assert_allclose(
            layer.data_to_world((9, 70)), source.data_to_world((9, 70)), atol=1e-3
        )
        assert layer.units == source.units
    before = ui.viewer.scene.camera.zoom
    page.regions.native.cellClicked.emit(0, 0)
    top, left, bottom, right = region.box
    middle = source.data_to_world(((top + bottom - 1) / 2, (left + right - 1) / 2))
    np.testing.assert_allclose(ui.viewer.scene.camera.center[1:], middle, atol=0.01)
    assert ui.viewer.scene.camera.zoom > before


@pytest.mark.parametrize("kind", ["stack", "dask", "multiscale", "rgb"])
def test_other_kinds_of_layer_give_the_same_score(ui, fcdd, fcdd_file, defective, kind):
    photo = defective[0]
    stack = np.stack([photo // 2, photo, photo // 3])
    data = {
        "stack": stack,
        "dask": dask.array.from_array(stack),
        "multiscale": [photo, photo[::2, ::2]],
    }
    source = ui.viewer.add_image(data.get(kind, np.dstack([photo] * 3)))
    if source.ndim == 3:
        ui.viewer.dims.set_point(0, 1)
    ui.load(fcdd_file)
    assert ui.steps.inspect.result.score == pytest.approx(fcdd.predict(photo).score, rel=1e-4)
    heat = ui.layer("heat map")
    assert heat.data_to_world([0] * source.ndim) == ((1, 0, 0) if source.ndim == 3 else (0, 0))


def test_a_photo_that_the_camera_turned_gets_the_commands_score(
    ui, fcdd, fcdd_file, defective, tmp_path
):
    exif = PIL.Image.Exif()
    exif[274] = 6
    path = save(tmp_path / "turned.jpg", np.rot90(defective[0]), exif=exif)
    ui.viewer.open(path)
    ui.load(fcdd_file)
    assert ui.steps.inspect.result.score == pytest.approx(fcdd.predict(path).score, rel=1e-4)
    assert [layer.data.shape for layer in ui.viewer.layers if layer.visible][:2] == [SHAPE] * 2


def test_model_input_stands_beside_the_source_on_its_coordinates(inspected):
    inspected.press(inspected.steps.inspect.compare)
    small, grid = inspected.layer("224×224"), inspected.viewer.canvas.grid
    assert (small.data.shape, grid.actual_shape(inspected.viewer.layers)) == ((224, 224), (1, 2))
    for corner, expected in (
        ((-0.5, -0.5), (-0.5, -0.5)),
        ((223.5, 223.5), np.subtract(SHAPE, 0.5)),
    ):
        np.testing.assert_allclose(small.data_to_world(corner), expected, atol=1e-3)
    inspected.press(inspected.steps.inspect.compare)
    assert not grid.enabled
    assert [(layer.name, layer.visible) for layer in inspected.viewer.layers] == [
        ("photo", True), ("heat map", True), ("defect outlines", True),
    ]  # fmt: skip


def test_renaming_and_deleting_layers_in_mid_job_does_no_harm(inspected):
    page, layers = inspected.steps.inspect, inspected.viewer.layers
    page.inspect.native.click()
    inspected.source.name, inspected.layer("heat map").name = "<b>renamed", "mine"
    layers.remove(inspected.layer("defect outlines"))
    inspected.wait()
    assert [layer.name for layer in layers] == ["<b>renamed", "heat map", "defect outlines"]
    page.inspect.native.click()
    layers.remove(inspected.source)
    inspected.wait()
    assert (len(layers), "closed meanwhile" in inspected.message) == (0, True)


def test_closing_the_dock_in_mid_job_loses_nothing(ui, fcdd_file):
    ui.viewer.open(fcdd_file, plugin="napari-fcdd")
    ui.viewer.window.remove_dock_widget(ui.steps.frame)
    ui.wait()
    assert open_dock(ui.viewer).model_bar.models.current_choice == "fibres (FCDD resnet18)"


def test_cancelling_adopts_no_model(ui, parts):
    ui.steps.train.data.images.value = parts / "train"
    ui.steps.train.train.native.click()
    ui.qtbot.waitUntil(lambda: bool(ui.steps.train.losses), timeout=100_000)
    ui.steps.status.cancel.native.click()
    assert ui.steps.train.train.enabled
    ui.qtbot.wait(1000)
    assert (ui.workspace.model, ui.message) == (None, "Cancelled.")


def test_progress_is_counted_in_the_bar_without_repainting_for_each_step(ui):
    runner, bar, shown = ui.workspace.runner, ui.steps.status.bar.native, []
    runner.started.emit()
    ui.qtbot.waitUntil(lambda: bar.text().endswith(" s so far"))
    bar.valueChanged.connect(shown.append)
    for done in range(41):
        runner.progressed.emit(Progress("Training", done, 100, seconds_left=600))
    ui.qtbot.waitUntil(lambda: bar.text() == "40 of 100, 10 min left")
    assert (ui.message, shown) == ("Training…", [40])
    runner.ended.emit()
    assert not (ui.message or bar.isVisible())


def test_mistakes_get_a_message(ui, tmp_path):
    ui.press(ui.steps.train.train)
    assert ui.message == "Choose the folder of images first."
    for name in "ab":
        save(tmp_path / name / "1.png", fibres(ord(name), shape=(32, 32))[0])
    ui.steps.train.data.images.value = tmp_path
    ui.press(ui.steps.train.train)
    assert "Name it with 'Good class'" in ui.message
    (tmp_path / "x.fcdd").write_text("")
    ui.load(tmp_path / "x.fcdd")
    assert "x.fcdd: is not a whole" in ui.message


def test_a_drawn_rectangle_becomes_the_crop(ui, defective):
    ui.viewer.add_image(defective[0], scale=(3, 3))
    recipe = ui.steps.train.recipe
    recipe.crop.native.click()
    ui.layer("part to crop").add_rectangles(np.array([[9.5, 19.5], [109.5, 169.5]]))
    assert recipe.settings()["crop"] == (10, 20, 100, 150)


def test_evaluating_and_inspecting_a_folder(inspected, parts, tmp_path, monkeypatch):
    page = inspected.steps.evaluate
    page.data.images.value = parts / "test"
    inspected.press(page.evaluate)
    assert page.headline.value.startswith("Caught 4 of 4")
    assert "ROC" in page.choice.choices
    monkeypatch.setattr(Page, "ask_save", lambda *_: tmp_path / "r.html")
    inspected.press(page.report)
    assert (tmp_path / "r.html").stat().st_size > 10_000
    batch = inspected.steps.inspect.batch
    batch.folder.value, batch.output.value = parts / "test/good", tmp_path
    inspected.press(batch.run)
    assert {row["verdict"] for row in read_rows(tmp_path / "results.csv").values()} == {"good"}
    review = inspected.steps.review.review
    assert [review.card(entry).verdict for entry in review.queue] == ["good"] * 4


def test_figures_name_the_threshold_that_they_were_measured_at(inspected, fcdd, parts):
    page, workspace = inspected.steps.evaluate, inspected.workspace
    own = workspace.model.header.threshold
    page.data.images.value = parts / "test"
    page.evaluate.native.click()
    workspace.set_threshold(Threshold(value=1000))
    inspected.wait()
    measured = f"fibres (FCDD resnet18), at threshold {fcdd.threshold:.4g}."
    assert page.subject.value.startswith(f"{measured} That is no longer the current one")
    workspace.set_threshold(own)
    assert page.subject.value == measured
    assert page.headline.value.startswith("Caught 4 of 4")


def test_a_listed_model_outlasts_any_number_of_newer_files(inspected, cnn, tmp_path):
    first = inspected.workspace.model.path
    newer = [first.with_name(f"{first.stem}_{number:02}.fcdd") for number in range(45)]
    for path in newer:
        path.touch()
    cnn.save(tmp_path / "spots.fcdd")
    inspected.load(tmp_path / "spots.fcdd")
    assert first.exists()
    assert [path.exists() for path in newer] == [False] * 6 + [True] * 39


def test_explainers_side_by_side_then_stacked(inspected, cnn, defective, tmp_path, monkeypatch):
    page, viewer = inspected.steps.explain, inspected.viewer
    cnn.save(tmp_path / "spots.fcdd")
    inspected.load(tmp_path / "spots.fcdd")
    page.mask.value = truth = viewer.add_labels(defective[1].astype(np.uint8))
    page.methods.boxes["occlusion"].value = False
    page.models.boxes["fibres (FCDD resnet18)"].value = True
    selections = []
    viewer.layers.selection.events.active.connect(selections.append)
    inspected.press(page.compare)
    assert not selections
    inspected.press(page.compare)  # the second run replaces the first
    assert viewer.layers.selection.active is truth
    grid = viewer.canvas.grid
    cells = [[viewer.layers[i] for i in at] for _, at in grid.iter_viewboxes(viewer.layers) if at]
    assert [len(cell) for cell in cells] == [1, 2, 2, 2, 2]
    assert all(np.shares_memory(cell[0].data, inspected.source.data) for cell in cells)
    assert max(len(line) for cell in cells for line in cell[-1].name.splitlines()) <= 30
    assert [cell[1].name.replace("\n", " ") for cell in cells[2:]] == [
        "Grad-CAM · spots (CNN resnet18) · 55.4×40.6 px per cell",
        "FCDD map · fibres (FCDD resnet18) · 8 px per cell",
        "Grad-CAM · fibres (FCDD resnet18) · 8 px per cell",
    ]
    assert all(cell[1].colorbar.visible and cell[1].name_overlay.visible for cell in cells[2:])
    assert page.numbers.to_dict("list")["peak hit"][1] == "1"
    monkeypatch.setattr(Page, "ask_save", lambda *_: tmp_path / "f.png")
    inspected.press(page.export)
    assert (tmp_path / "f.png").exists()

    names = [cell[-1].name for cell in cells]
    viewer.layers.remove(cells[2][1])  # the later panels keep a copy of the source under them
    inspected.wait()
    cells = [[viewer.layers[i] for i in at] for _, at in grid.iter_viewboxes(viewer.layers) if at]
    assert [cell[-1].name for cell in cells] == names[:2] + names[3:]
    assert all(np.shares_memory(cell[0].data, inspected.source.data) for cell in cells)

    page.side_by_side.value = False
    inspected.wait()
    assert [cell[1].visible for cell in cells[1:]] == [False, False, True]
    assert (grid.enabled, inspected.source.visible, truth.visible) == (False, True, True)
    assert not any("copy" in layer.name for layer in viewer.layers)


def test_occlusion_of_the_visible_area(inspected, defective):
    page = inspected.steps.explain
    inspected.workspace.overlays.zoom_to(
        inspected.workspace.overlays.selected_source(), (0, 0, 4, 4)
    )
    page.methods.offer({"occlusion": "Occlusion"}, ["occlusion"])
    page.visible_only.value, page.deletion.value = True, False
    inspected.press(page.compare)
    heat = inspected.layer("Occlusion").data
    assert heat[:64, :64].any()
    assert not heat[-10:, -10:].any()


def test_sliders_step_through_stages_and_channels(inspected, fcdd, defective):
    form = inspected.steps.explain.network
    inspected.press(form.stages)
    form.slider.value = 2
    expected = nf.explain(fcdd, defective[0], "gradcam").heatmap
    assert (peak(form.panel.layer.data) == peak(expected)).all()
    inspected.press(form.activations)
    form.slider.value = 17
    expected = nf.activations(fcdd, defective[0]).channel(17)
    np.testing.assert_allclose(inspected.layer("layer2").data, expected, atol=1e-3)


def test_after_the_worker_dies_the_next_job_works(inspected):
    page = inspected.steps.inspect
    page.inspect.native.click()
    inspected.workspace.runner.process.child.kill()
    inspected.wait()
    assert "The worker stopped" in inspected.message
    page.result = None
    inspected.press(page.inspect)
    assert page.result.verdict == "defect"
