import numpy as np
import pytest
import tifffile
from skimage import data
from support import SHAPE, distance_to, noise, peak, read_rows, save, train_briefly

import napari_fcdd as nf
from napari_fcdd.demo import fibres
from napari_fcdd.models.encoder import Encoder
from napari_fcdd.models.fcdd import Fcdd

GOOD = fibres(300, shape=SHAPE)[0]


def test_tiled_equals_whole_image(fcdd, monkeypatch):
    photo = fibres(7, 2, (451, 611))[0]
    monkeypatch.setattr(Encoder, "tile", 1000)
    whole = fcdd.predict(photo)
    monkeypatch.setattr(Encoder, "tile", 17)
    monkeypatch.setattr(Fcdd, "block", 40)
    tiled = fcdd.predict(photo)
    assert (tiled.heatmap.shape, tiled.heatmap.dtype) == (photo.shape, np.float32)
    np.testing.assert_allclose(tiled.heatmap, whole.heatmap, atol=1e-3, rtol=1e-3)
    assert [r.box for r in tiled.regions] == [r.box for r in whole.regions]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    for seed in range(4):
        save(folder / "good" / f"{seed}.png", 110 + noise(SHAPE, seed) // 10)
    return train_briefly(folder, 48)


@pytest.mark.parametrize("row", [2, 100, SHAPE[0] - 3])
@pytest.mark.parametrize("column", [2, 141, SHAPE[1] - 3])
def test_a_defect_peaks_within_one_cell_anywhere(plain, row, column):
    photo, mask = 110 + noise(SHAPE, 9) // 10, np.zeros(SHAPE, bool)
    mask[row - 2 : row + 3, column - 2 : column + 3] = True
    photo[mask] = 20
    result = plain.predict(photo)
    assert result.verdict == "defect"
    assert distance_to(mask, peak(result.heatmap)) <= 8


def test_a_model_of_patches_finds_the_inside_of_a_large_image_as_ordinary(plain):
    photo = 110 + noise((5 * SHAPE[0], 4 * SHAPE[1]), 9) // 10
    whole, patch = plain.predict(photo), plain.predict(photo[: SHAPE[0], : SHAPE[1]])
    assert whole.score < 10 * patch.score  # 200 times as high where the context pads with zeros


@pytest.mark.parametrize("shape", [(8, 8), (1, 1), (9, 4000), (200, 16_000)])
def test_any_size_gives_a_map_of_that_size(fcdd, shape):
    assert fcdd.predict(noise(shape)).heatmap.shape == shape


def test_grey_saved_as_colour_scores_the_same(fcdd):
    assert fcdd.predict(np.dstack([GOOD] * 3)).score == fcdd.predict(GOOD).score


@pytest.mark.parametrize("kind", ["fcdd", "paper", "cnn"])
@pytest.mark.parametrize(
    ("photo", "reason"),
    [
        (np.full(SHAPE, 128, np.uint8), "blank"),
        (GOOD // 5 * 2, "darker"),
        (GOOD.astype(np.uint16) * 257, "16-bit"),
        (data.camera(), "none of the training images"),
    ],
)
def test_strange_images_are_never_passed(kind, request, photo, reason):
    result = request.getfixturevalue(kind).with_threshold(1e9).predict(photo)
    assert result.verdict == "unfamiliar"
    assert reason in result.reason


@pytest.mark.parametrize("gain", [0.85, 1, 1.15])
def test_ordinary_images_are_familiar(fcdd, gain):
    assert fcdd.predict((GOOD * gain).clip(0, 255).astype(np.uint8)).problem is None


def test_a_batch_goes_on_past_a_bad_file(fcdd, defective, tmp_path):
    for name, photo in {"lot/a.png": defective[0], "lot/a.bmp": GOOD, "=1+1.png": GOOD}.items():
        save(tmp_path / name, photo)
    (tmp_path / "broken.png").write_text("no picture")
    for _ in range(2):  # the first run's maps are no input to the second
        counts = nf.predict_files(fcdd, tmp_path, tmp_path / "out", maps=True)
    assert counts == {"good": 2, "defect": 1, "error": 1}
    rows = read_rows(tmp_path / "out/results.csv")
    assert set(rows) == {"lot/a.png", "lot/a.bmp", "'=1+1.png", "broken.png"}
    assert "broken.png: cannot be read" in rows["broken.png"]["reason"]
    result = fcdd.predict(defective[0])
    assert float(rows["lot/a.png"]["score"]) == result.score
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "out/maps/lot/a.png.tif"), result.heatmap
    )


def test_namesakes_in_two_inputs_both_get_a_row(fcdd, tmp_path):
    folders = [save(tmp_path / lot / "a.png", GOOD).parent for lot in ("one", "two")]
    nf.predict_files(fcdd, folders, tmp_path / "out")
    assert set(read_rows(tmp_path / "out/results.csv")) == {"one/a.png", "two/a.png"}


def test_the_threshold_can_be_chosen_again(fcdd):
    strict = fcdd.with_threshold("misses", rate=1)
    assert strict.threshold < min(fcdd.header.calibration.defective)
    assert (strict.header.threshold.rule, fcdd.header.threshold.rule) == ("misses", "balanced")
    with pytest.raises(nf.UsageError):
        fcdd.with_threshold(float("nan"))
