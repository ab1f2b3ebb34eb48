"""The manual's three how-tos, from start to end in the window."""

import numpy as np
import pytest
import tifffile
from support import SHAPE, distance_to, read_rows

import napari_fcdd as nf
from napari_fcdd.data.masks import read_mask
from napari_fcdd.data.polygons import box_corners
from napari_fcdd.demo import fibres
from napari_fcdd.gui.controls import Page


@pytest.fixture
def save_as(ui, tmp_path, monkeypatch):
    def press(button, name):
        monkeypatch.setattr(Page, "ask_save", lambda *_: tmp_path / name)
        ui.press(button)
        return tmp_path / name

    return press


def test_photos_without_masks(ui, parts, tmp_path, save_as):
    steps, page = ui.steps, ui.steps.review
    steps.train.data.images.value = parts / "train/good"
    steps.train.data.defective.value = parts / "train/defective"
    steps.train.recipe.fields["epochs"].value = "10"
    ui.start_project(parts / "train/good", tmp_path / "project")
    ui.press(page.retrain)
    ui.wait_for_review()
    review = page.review
    for entry in [entry for entry in review.queue if entry.label != "good"][:5]:
        ui.review_image(entry.name)
        strokes = np.nonzero(read_mask(parts / "train/masks" / entry.name, SHAPE))
        ui.layer("annotation").data_setitem(strokes, 3)
        ui.key("c")
    steps.inspect.threshold.rule.value = "false-rejects"
    ui.key("t")
    ui.wait_for_review()
    threshold = ui.workspace.model.header.threshold
    assert (ui.workspace.model.name, threshold.rule, threshold.rate) == (
        "project v2",
        "false-rejects",
        2,
    )

    steps.explain.methods.boxes["occlusion"].value = steps.explain.deletion.value = False
    ui.press(steps.explain.compare)
    assert len(ui.workspace.gallery.panels) == 3
    batch = steps.inspect.batch
    batch.folder.value, batch.output.value = parts / "test/defective", tmp_path / "results"
    ui.press(batch.run)
    ui.wait_for_review()
    assert page.review.card(page.review.queue[0]).label is None
    assert not ui.viewer.canvas.grid.enabled
    assert "Rejected 4 of 4" in (tmp_path / "results/report.html").read_text(encoding="utf-8")
    colleagues = nf.load(save_as(steps.model_bar.save, "m.fcdd"))
    for name, row in read_rows(tmp_path / "results/results.csv").items():
        result = colleagues.predict(parts / "test/defective" / name)
        assert (result.verdict, result.score) == (
            row["verdict"],
            pytest.approx(float(row["score"])),
        )


def test_one_micrograph(ui, tmp_path, save_as):
    photo, mask = fibres(31, 1, (300, 480))
    photo[270:] = 20  # resin
    tifffile.imwrite(tmp_path / "section.tif", photo, tile=(64, 64))
    steps, page = ui.steps, ui.steps.review
    steps.inspect.open_file(tmp_path / "section.tif")
    ui.wait()
    steps.inspect.pixel_size.value = "0.5"
    steps.inspect.pixel_size.native.editingFinished.emit()
    steps.train.recipe.fields["epochs"].value = "10"
    ui.start_project("", tmp_path / "project")
    assert page.review.project.path_of(page.review.current) == tmp_path / "section.tif"

    column = np.argwhere(mask)[:, 1].mean()
    page.paint_as.value = "acceptable"
    ui.press(page.tools["Box"])
    for left, right in ((0, column - 70), (column + 70, 479)):
        if right - left > 20:
            ui.layer("draw a box").add_rectangles(box_corners(0, left, 250, right))
            ui.wait()
    ui.press(page.area.leave_out)
    ui.layer("area left out").add_rectangles(box_corners(235, -5, 305, 485))
    ui.key("t")
    ui.wait_for_review()
    ui.key("j")
    assert distance_to(mask, ui.viewer.scene.camera.center[1:]) < 15

    ui.press(steps.inspect.inspect)
    region = steps.inspect.result.regions[0]
    assert not steps.inspect.result.heatmap[245:].any()
    lines = save_as(steps.inspect.save_sizes, "sizes.csv").read_text().splitlines()
    assert float(lines[1].split(",")[8]) == region.area / 4


def test_research(ui, spots, save_as):
    steps, fields = ui.steps, ui.steps.train.recipe.fields
    steps.train.data.images.value = steps.evaluate.data.images.value = spots
    fields["preset"].value, fields["backbone"].value = "paper", "resnet18"
    fields["size"].value, fields["epochs"].value = "64", "2"
    ui.viewer.open(spots / "test/dark/50.png")
    for kind, classes in (("fcdd", 2), ("cnn", 3)):
        fields["model"].value = kind
        ui.press(steps.train.train)
        ui.wait()
        ui.press(steps.evaluate.evaluate)
        assert np.shape(steps.evaluate.evaluation.metrics["confusion"]) == (classes, classes)
    for box in steps.explain.models.boxes.values():
        box.value = True
    steps.explain.deletion.value = False
    ui.press(steps.explain.compare)
    shown = [panel.layer.name.split(" · ")[0] for panel in ui.workspace.gallery.panels[1:]]
    assert sorted(shown) == ["FCDD map", "Grad-CAM", "Grad-CAM", "Occlusion", "Occlusion"]
    ui.press(steps.explain.network.activations)
    assert steps.explain.network.slider.max == 511

    page = steps.compare
    page.kinds.offer(
        {kind: kind for kind in ("lbp-svm", "unet", "haralick-svm")},
        ["lbp-svm", "unet", "haralick-svm"],
    )
    ui.press(page.compare)
    assert "unet: A unet model needs masks" in ui.message
    assert page.choice.choices == ("ROC curves", "t-SNE of lbp-svm", "t-SNE of haralick-svm")
    page.table.native.sortItems(0)
    page.table.native.selectRow(0)
    ui.press(page.use)
    assert ui.workspace.model.header.title == "haralick-svm"
    assert "ROC curves" in save_as(page.report, "c.html").read_text(encoding="utf-8")


def test_an_autoencoders_reconstruction_comes_as_a_layer(ui, spots, tmp_path):
    nf.train(spots, model="cae", size=32, epochs=1).save(tmp_path / "m.fcdd")
    ui.viewer.open(spots / "test/dark/50.png")
    ui.load(tmp_path / "m.fcdd")
    assert ui.layer("32×32 reconstruction").data.shape == (32, 32, 3)
    assert ui.layer("heat map").data.shape == (120, 200)


def test_every_setting_has_a_tooltip(ui):
    from qtpy.QtWidgets import QCheckBox, QComboBox, QLineEdit, QSpinBox

    def explained(widget):
        return widget is not ui.steps and (widget.toolTip() or explained(widget.parentWidget()))

    fields = ui.steps.findChildren((QCheckBox, QComboBox, QLineEdit, QSpinBox))
    fields = [field for field in fields if not field.parentWidget().isHidden()]
    assert len(fields) > 50
    assert [getattr(f, "text", f.objectName)() for f in fields if not explained(f)] == []
