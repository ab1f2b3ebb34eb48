"""The limit for a huge image is lowered, so that small files take the same path."""

import pickle

import numpy as np
import pytest
import tifffile
import zarr
from support import read_rows, train_briefly

import napari_fcdd as nf
from napari_fcdd.data import lazy, regions
from napari_fcdd.data.geometry import Geometry, Grid
from napari_fcdd.data.images import read_image
from napari_fcdd.demo import fibres
from napari_fcdd.models.fcdd import Fcdd

PHOTO = fibres(7, 0, (410, 530))[0]
PHOTO[190:222, 255:275] = 20  # on the corner of four blocks


@pytest.fixture
def in_pieces(monkeypatch):
    monkeypatch.setattr(lazy, "HUGE", 100_000)
    monkeypatch.setattr(lazy, "_CHUNK_SIDE", 128)
    monkeypatch.setattr(Fcdd, "block", 40)


@pytest.fixture(scope="module")
def whole(fcdd):
    return fcdd.predict(PHOTO)


def write(path, kind):
    if kind == "zarr":
        axes = [{"name": name, "unit": "micrometer"} for name in "tcyx"]
        scale = [{"type": "scale", "scale": [1, 1, 2, 2]}]
        levels = [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": scale}]}]
        group = zarr.open_group(path, mode="w", attributes={"multiscales": levels})
        group.create_array("0", data=PHOTO[None, None], chunks=(1, 1, 64, 64))
    elif kind == "planar":
        options = {"photometric": "rgb", "planarconfig": "separate", "rowsperstrip": 16}
        tifffile.imwrite(path, np.stack([PHOTO] * 3), compression="lzw", **options)
    else:
        tifffile.imwrite(path, PHOTO, tile=(64, 64), compression="zlib")
    return path


@pytest.mark.parametrize("kind", ["tiled", "planar", "zarr"])
def test_read_and_written_in_pieces_it_equals_the_whole(fcdd, whole, in_pieces, tmp_path, kind):
    path = write(tmp_path / ("a.zarr" if kind == "zarr" else "a.tif"), kind)
    image = pickle.loads(pickle.dumps(read_image(path)))
    assert not isinstance(image.pixels, np.ndarray)
    assert image.fingerprint() == read_image(PHOTO).fingerprint()
    nf.predict_files(fcdd, path, tmp_path / "out", maps=True, overlays=True)
    written = tifffile.imread(tmp_path / f"out/maps/{path.name}.tif")
    np.testing.assert_allclose(written, whole.heatmap, atol=2e-3)
    row = read_rows(tmp_path / "out/results.csv")[path.name]
    assert (row["verdict"], int(row["regions"])) == ("defect", len(whole.regions))
    top, left, bottom, right = fcdd.predict(path).regions[0].box
    assert top < 208 - 8 < 208 + 8 < bottom and left < 264 - 4 < 264 + 4 < right


def test_a_huge_image_can_be_painted_and_trained_on(in_pieces, tmp_path):
    with nf.Project.create(tmp_path / "p") as project:
        (entry,) = project.add([write(tmp_path / "a.tif", "tiled")])
        project.paint(entry, np.pad(np.ones((150, 200), np.uint8), [(0, 260), (0, 330)]))
        strokes = project.strokes(entry, PHOTO.shape)
        strokes[190:222, 255:275] = 3
        project.paint(entry, strokes)
    top, left, bottom, right = (
        train_briefly(tmp_path / "p", 4, epochs=4).predict(tmp_path / "a.tif").regions[0].box
    )
    assert top < 206 < bottom and left < 265 < right


def test_a_damaged_tile_gives_an_error_row(fcdd, in_pieces, tmp_path):
    path = write(tmp_path / "a.tif", "tiled")
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(5000))
    assert nf.predict_files(fcdd, path, tmp_path) == {"error": 1}


def test_a_region_too_large_to_render_is_still_measured(monkeypatch):
    cells = np.zeros((50, 60), np.float32)
    cells[10:, 20:50] = 2
    geometry = Geometry((400, 480), (0, 0, 400, 480), (400, 480), Grid(8, 3.5))
    (exact,) = regions.find_regions(cells, geometry, 1)
    monkeypatch.setattr(regions, "_MOST_RENDERED", 10_000)
    (rough,) = regions.find_regions(cells, geometry, 1)
    assert rough.area == pytest.approx(exact.area, rel=0.02)
    assert np.abs(np.subtract(rough.box, exact.box)).max() <= 3
