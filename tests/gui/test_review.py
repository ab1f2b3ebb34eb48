import shutil
import threading

import numpy as np
import pytest
from qtpy.QtCore import QPoint, Qt
from qtpy.QtWidgets import QFileDialog
from support import SHAPE, save

import napari_fcdd as nf
from napari_fcdd.data.polygons import box_corners
from napari_fcdd.demo import fibres
from napari_fcdd.evaluation.thresholds import choose_threshold
from napari_fcdd.gui.controls import Page
from napari_fcdd.gui.review.models import _settings
from napari_fcdd.header import Calibration, Threshold


def stamped(seed):
    """A good part that bears an inspector's stamp."""
    photo = fibres(seed, shape=SHAPE)[0]
    photo[120:132, 60:72] = 235
    return photo


@pytest.fixture
def photos(tmp_path):
    for number in range(4):
        save(tmp_path / f"photos/{number}.png", fibres(400 + number, number % 2, SHAPE)[0])
    return tmp_path / "photos"


@pytest.mark.parametrize("rule", ["balanced", "false-rejects"])
def test_retraining_keeps_the_rule_of_a_model_without_defects(fcdd, rule):
    scores = Calibration(good=(0.1, 0.2, 0.3), excess=0.75)
    chosen = {"calibration": scores, "threshold": choose_threshold(scores, rule)}
    assert _settings(fcdd.header.model_copy(update=chosen), None)["rule"] == rule


def test_paint_retrain_reopen_and_the_false_alarm_is_gone(
    ui, parts, fcdd_file, tmp_path, monkeypatch
):
    page = ui.steps.review
    ui.load(fcdd_file)
    ui.start_project(parts, tmp_path / "project")
    monkeypatch.setattr(
        Page, "ask_folder", lambda *_: save(tmp_path / "new/s.png", stamped(500)).parent
    )
    ui.press(page.files.add_folder)
    ui.review_image("s.png")
    assert (page.review.result.verdict, len(page.review.proposals)) == ("defect", 1)

    ui.press(page.tools["Brush"])
    labels = ui.layer("annotation")
    ui.drag((20, 200), (20, 230))
    assert labels.data[20, 215] == 3
    labels.undo()
    ui.key("r")
    painted = labels.data.copy()
    assert (painted.max(), painted[126, 66], page.review.proposals) == (1, 1, [])
    ui.key("t")
    ui.wait_for_review()
    assert page.review.result.verdict == "good"
    assert "v2 against v1 on 8 test images" in page.versions.headline.value

    ui.press(page.files.close)
    assert len(ui.viewer.layers) == 0
    ui.press(page.files.last)
    ui.wait_for_review()
    assert page.review.current.name == "s.png"
    np.testing.assert_array_equal(ui.layer("annotation").data, painted)
    assert (page.review.result.verdict, ui.workspace.model.name) == ("good", "project v2")
    ui.press(page.versions.roll_back)
    ui.wait_for_review()
    assert (page.review.result.verdict, ui.workspace.model.name) == ("defect", "project v1")


def test_a_key_pressed_while_regions_are_measured_acts_on_this_image(
    ui, fcdd_file, photos, tmp_path, slow_regions
):
    ui.load(fcdd_file)
    ui.start_project(photos, tmp_path / "p")
    ui.review_image("0.png")
    review, gate = ui.steps.review.review, slow_regions()
    ui.workspace.set_threshold(Threshold(value=1.01 * ui.workspace.threshold))
    review.show(next(entry for entry in review.project.images if entry.name == "3.png"))
    ui.qtbot.waitUntil(lambda: "measuring" in ui.steps.review.about.value, timeout=60_000)
    assert not review.proposals
    threading.Timer(0.2, gate.released.set).start()
    review.settle_proposal(3)
    painted, mask = ui.layer("annotation").data == 3, fibres(403, 1, SHAPE)[1]
    assert painted[mask].mean() > 0.5


def test_keys_label_and_edits_save_themselves_with_undo_intact(ui, photos, tmp_path):
    page = ui.steps.review
    ui.start_project(photos, tmp_path / "p")
    for key in "gdnNgu":
        ui.key(key)
        ui.wait_for_review()
    project = page.review.project
    assert [entry.label for entry in project.images] == ["good", "defect", None, None]
    assert ui.viewer.layers[0].name == "2.png"

    def on_disk():
        return nf.Project(project.folder).strokes(project.images[2], SHAPE)

    page.paint_as.value = "ignore"
    ui.press(page.tools["Box"])
    ui.drag((50, 60), (80, 120))
    ui.qtbot.waitUntil(lambda: bool(on_disk()[65, 90] == 2), timeout=2000)
    assert on_disk().sum() / 2 == pytest.approx(30 * 60, rel=0.15)
    ui.layer("annotation").undo()
    ui.qtbot.waitUntil(lambda: not on_disk().any(), timeout=2000)

    ui.press(page.area.leave_out)
    ui.layer("area left out").add_rectangles(box_corners(0, 0, 20, 90))
    ui.layer("annotation").paint((9, 9), 3)
    ui.close()
    assert on_disk()[9, 9] == 3
    with nf.Project(project.folder) as reopened:
        assert (reopened.saver.obstacle, reopened.manifest.area.leave_out[0][2]) == ("", (20, 90))


def test_a_second_window_is_read_only_and_moved_images_are_asked_for(
    ui, photos, tmp_path, monkeypatch
):
    with nf.Project.create(tmp_path / "p") as first:
        first.add(photos)
        first.flush()
        moved = shutil.move(photos, tmp_path / "moved")
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(moved))
        ui.load(tmp_path / "p/fcdd-project.json")
        ui.wait_for_review()
        ui.key("g")
        assert "open in another window" in ui.message
        assert not ui.layer("annotation").editable


def test_open_images_start_a_project_and_a_lasso_labels_a_group(ui, photos, fcdd_file, tmp_path):
    ui.load(fcdd_file)
    ui.viewer.open(photos / "1.png")
    ui.viewer.add_image(np.stack([fibres(seed, shape=SHAPE)[0] for seed in (1, 2, 3)]), name="a/b")
    ui.start_project("", tmp_path / "p")
    page, form = ui.steps.review, ui.steps.review.feature_map
    project = page.review.project
    assert [project.path_of(entry).parent.name for entry in project.images] == [
        "photos",
        *["images"] * 3,
    ]

    ui.review_image("1.png")
    region = page.review.proposals[0]
    ui.key("a")
    assert (ui.layer("annotation").data == 3).sum() == region.area

    ui.press(form.make)
    ui.bring_into_sight(form.plot)
    canvas = form.plot.canvas
    canvas.draw()
    x, y = canvas.figure.axes[0].transData.transform(form.points[2]) / canvas.device_pixel_ratio
    ui.qtbot.mouseClick(
        canvas, Qt.MouseButton.LeftButton, pos=QPoint(round(x), round(canvas.height() - y))
    )
    assert page.review.current is project.images[2]
    reach = 0.3 * np.sort(np.hypot(*(form.points - form.points[3]).T))[1]
    form._lasso.onselect(form.points[3] + reach * np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]))
    ui.press(form.good)
    assert [project.class_of(entry) for entry in project.images] == ["defect", None, None, "good"]


def test_as_an_explainers_mask_only_strokes_of_a_defect_count(ui, fcdd_file, defective, tmp_path):
    photo, mask = defective
    ui.load(fcdd_file)
    ui.start_project(save(tmp_path / "in/a.png", photo).parent, tmp_path / "project")
    page, labels = ui.steps.explain, ui.layer("annotation")
    page.mask.value = labels
    page.methods.boxes["occlusion"].value = page.methods.boxes["gradcam"].value = False
    labels.data = np.where(mask, 3, 1).astype(np.uint8)  # the rest is painted as acceptable
    ui.press(page.compare)
    heat = page.comparison.explanations[0].heatmap
    share = heat[mask].sum() / heat.sum()
    assert page.comparison.rows[0]["mass_inside"] == pytest.approx(share, rel=1e-4)
