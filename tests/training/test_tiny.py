"""A model of tiny images enlarges them, and must still answer in the source's pixels."""

import numpy as np
import onnxruntime
import pytest
import tifffile
from support import distance_to, peak, save, train_briefly, with_header

import napari_fcdd as nf
from napari_fcdd.data import lazy
from napari_fcdd.data.polygons import box_corners
from napari_fcdd.demo import fibres
from napari_fcdd.models.fcdd import Fcdd

TINY = 70, 90


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    root = tmp_path_factory.mktemp("tiny")
    for seed in range(12):
        save(root / f"good/{seed}.png", fibres(seed, 0, TINY)[0])
    train_briefly(root, 60, epochs=8).save(root / "m.fcdd")
    return nf.load(root / "m.fcdd")


def spotted(shape, row, column):
    photo, mask = fibres(50, 0, shape)[0], np.zeros(shape, bool)
    mask[row : row + 5, column : column + 5] = True
    return np.where(mask, 255, photo).astype(np.uint8), mask


def test_its_map_is_twice_as_fine_and_lies_on_the_defect(tiny):
    photo, mask = spotted(TINY, 50, 66)
    result = tiny.predict(photo)
    assert (result.geometry.cell_size, result.heatmap.shape) == ((4, 4), TINY)
    assert tiny.header.layout.reduction == 2
    assert (result.verdict, tiny.predict(fibres(50, 0, TINY)[0]).verdict) == ("defect", "good")
    assert distance_to(mask, peak(result.heatmap)) <= 3


def test_it_scores_as_if_the_image_had_been_enlarged_by_hand(tiny):
    photo = spotted(TINY, 50, 66)[0]
    enlarged = np.kron(photo, np.ones((2, 2), np.uint8))
    assert tiny.predict(photo).score == with_header(tiny, zoom=1).predict(enlarged).score


@pytest.mark.parametrize("method", ["fcdd", "hirescam"])
def test_an_explained_area_of_a_larger_image_lies_on_the_defect(tiny, method):
    photo, mask = spotted((200, 230), 150, 205)
    found = nf.explain(tiny, photo, method, area=(130, 140, 70, 90))
    assert found.geometry.crop == (128, 128, 72, 102)
    assert distance_to(mask, peak(found.heatmap)) <= 4


def test_a_huge_image_in_pieces_equals_the_whole(tiny, tmp_path, monkeypatch):
    photo = spotted((200, 230), 98, 113)[0]
    whole = tiny.predict(photo)
    tifffile.imwrite(tmp_path / "huge.tif", photo, tile=(64, 64))
    monkeypatch.setattr(lazy, "HUGE", 10_000)
    monkeypatch.setattr(lazy, "_CHUNK_SIDE", 64)
    monkeypatch.setattr(Fcdd, "block", 30)
    np.testing.assert_allclose(tiny.predict(tmp_path / "huge.tif").cells, whole.cells, atol=1e-3)


def test_onnx_enlarges_too_and_keeps_the_area(tiny, tmp_path):
    model = with_header(tiny, area=nf.Area(shape=TINY, leave_out=[box_corners(-1, -1, 80, 30)]))
    nf.export(model, tmp_path / "m.onnx")
    photo = spotted(TINY, 50, 66)[0]
    runtime = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (heat,) = runtime.run(["heatmap"], {"image": photo[..., None]})
    np.testing.assert_allclose(heat, model.predict(photo).heatmap, atol=5e-3)
    assert not heat[:, :20].any() and heat.max() > model.threshold
