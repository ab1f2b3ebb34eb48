import json

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from scipy import ndimage
from support import noise, save

import napari_fcdd as nf
from napari_fcdd.data import polygons
from napari_fcdd.data.files import MAX_TEXT_BYTES

SHAPE = (40, 60)


def drawing(project):
    strokes = np.zeros(SHAPE, np.uint8)
    strokes[:12, :14] = project.value_of("crack")
    strokes[4:7, 4:7] = 0
    strokes[range(20, 35), range(30, 45)] = project.value_of("Delle ö")
    strokes[39, 59] = project.value_of("crack")
    strokes[25:30, 5:9], strokes[2:4, 50:55] = 1, 2
    return strokes


def named(project, strokes):
    return np.array(["", *map(project.name_of, range(1, strokes.max() + 1))])[strokes]


def imported(project, source, number=0):
    nf.import_labels(project, source)
    return project.strokes(project.images[number], SHAPE)


@pytest.mark.parametrize("format", ["masks", "coco", "labelme", "yolo"])
def test_labels_come_back_pixel_for_pixel(project, photos, tmp_path, format):
    strokes = drawing(project)
    project.paint(project.images[0], strokes)
    project.label(project.images[1:2], "good")
    assert "1 are not marked complete" in nf.export_labels(project, tmp_path / "out", format)
    with nf.Project.create(tmp_path / "other") as other:
        other.add(photos)
        found, expected = named(other, imported(other, tmp_path / "out")), named(project, strokes)
        assert [other.class_of(entry) for entry in other.images[1:3]] == ["good", None]
        assert other.images[0].complete == (format in ("masks", "yolo"))
    if format in ("masks", "yolo"):
        expected[strokes < 3] = ""
    if format == "masks":
        expected[strokes >= 3] = "defect"
    if format == "yolo":
        expected[4:7, 4:7] = "crack"
    np.testing.assert_array_equal(found, expected)


def test_cocos_own_reader_sees_the_same_pixels(project, tmp_path):
    project.paint(project.images[0], strokes := drawing(project))
    nf.export_labels(project, tmp_path / "out", "coco")
    coco = COCO(tmp_path / "out/annotations.json")
    found = np.zeros_like(strokes)
    for mark in coco.anns.values():
        found[coco.annToMask(mark) > 0] = project.value_of(coco.cats[mark["category_id"]]["name"])
    np.testing.assert_array_equal(found, strokes)


@given(seed=st.integers(0, 10_000))
def test_an_outline_fills_back_to_its_pixels(seed):
    labels, _ = ndimage.label(noise((14, 17), seed) > 120, np.ones((3, 3)))
    mask = ndimage.binary_fill_holes(labels == 1)
    window, filled = polygons.fill(polygons.trace(mask)[0], mask.shape)
    assert filled.sum() == mask.sum() and (filled == mask[window]).all()


BOX = np.zeros(SHAPE, bool)
BOX[10:20, 15:45] = True
COCO_BOX = {
    "images": [{"id": 7, "file_name": "D:\\scans\\lot 0\\0.JPG", "height": 40, "width": 60}],
    "annotations": [
        {"image_id": 7, "category_id": 3, "bbox": [15, 10, 30, 10], "segmentation": []}
    ],
    "categories": [{"id": 3, "name": "dent"}],
}
LABELME_BOX = {
    "shapes": [{"label": "dent", "points": [[45, 20], [15, 10]], "shape_type": "rectangle"}],
    "imagePath": "..\\0.png",
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "files",
    [
        {"a.json": json.dumps(COCO_BOX)},
        {"0.json": json.dumps(LABELME_BOX)},
        {"train/0.txt": "1 0.5 0.375 0.5 0.25\r\n\r\n", "data.yaml": "names: [x, dent]"},
    ],
)
def test_a_box_as_other_tools_write_it(project, tmp_path, files, encoding):
    for name, text in files.items():
        (file := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding=encoding)
    np.testing.assert_array_equal(named(project, imported(project, tmp_path / "in")) == "dent", BOX)


def test_an_import_keeps_earlier_strokes(project, tmp_path):
    own = np.zeros(SHAPE, np.uint8)
    own[:15] = 1
    project.paint(project.images[0], own.copy())
    found = imported(project, save(tmp_path / "in/0_mask.png", BOX).parent)
    np.testing.assert_array_equal(found, np.where(own, 1, 3 * BOX))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 0,5 0,5 0,1 0,1", "line 1 is not numbers"),
        ("0 30 20 10 10", "from 0 to 1"),
        ("0 nan 0.5 0.1 0.1", "from 0 to 1"),
    ],
)
def test_one_bad_file_is_named_and_nothing_is_imported(project, tmp_path, text, message):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/0.txt").write_text("0 0.5 0.5 0.2 0.2")
    (tmp_path / "in/2.txt").write_text(text)
    with pytest.raises(nf.InputError, match=f"2.txt: .*{message}"):
        nf.import_labels(project, tmp_path / "in")
    assert not any(entry.painted or entry.complete for entry in project.images)


def test_labels_for_another_size_or_no_image_are_refused(project, tmp_path):
    file = tmp_path / "a.json"
    for change, message in (({"width": 61}, "is for"), ({"file_name": "../../x.png"}, "none of")):
        file.write_text(json.dumps(COCO_BOX | {"images": [COCO_BOX["images"][0] | change]}))
        with pytest.raises(nf.InputError, match=message):
            nf.import_labels(project, file)


def test_an_oversized_annotation_file_is_refused_unread(project, tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(nf.InputError, match=r"huge\.json: is over the limit"):
        nf.import_labels(project, tmp_path / "huge.json")


def test_an_export_stays_in_its_folder_and_overwrites_nothing(project, photos, tmp_path):
    project.paint(project.images[0], BOX * np.uint8(project.value_of("../../evil")))
    with pytest.raises(nf.UsageError, match="new or empty"):
        nf.export_labels(project, photos, "masks")
    project.flush()
    before = set(tmp_path.rglob("*"))
    nf.export_labels(project, tmp_path / "out", "masks")
    (written,) = (path for path in set(tmp_path.rglob("*")) - before if path.is_file())
    assert written == tmp_path / "out/lot 0/0_mask.png"
    np.testing.assert_array_equal(PIL.Image.open(written), 255 * BOX)
