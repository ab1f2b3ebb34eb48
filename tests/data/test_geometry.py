import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import noise, peak

from napari_fcdd import InputError
from napari_fcdd.data.geometry import Geometry, Grid
from napari_fcdd.data.images import read_image
from napari_fcdd.data.preprocessing import Preprocessing
from napari_fcdd.data.regions import find_regions
from napari_fcdd.data.result import Result
from napari_fcdd.data.template import Template
from napari_fcdd.demo import fibres

sides = st.integers(2, 12)


def plain(shape, grid=Grid()):  # noqa: B008
    return Geometry(shape, (0, 0, *shape), shape, grid)


@given(sides, sides, st.integers(1, 9), st.integers(1, 9))
def test_rendering_equals_torchs_bilinear_upsampling(rows, columns, down, across):
    cells = np.random.default_rng(0).random((rows, columns), np.float32)
    source = rows * down, columns * across
    geometry = Geometry(source, (0, 0, *source), (rows * 4, columns * 4), Grid(4, 1.5))
    expected = torch.nn.functional.interpolate(
        torch.tensor(cells)[None, None], source, mode="bilinear"
    )
    np.testing.assert_allclose(geometry.render(cells), expected[0, 0], atol=1e-5)


@given(st.integers(0, 9), st.integers(0, 14), st.integers(0, 50), st.integers(0, 50))
def test_a_cell_shows_at_its_centre_through_crop_and_resize(row, column, top, left):
    geometry = Geometry((300, 450), (top, left, 240, 360), (80, 120), Grid(8, 3))
    cells = np.zeros((10, 15), np.float32)
    cells[row, column] = 1
    heat = geometry.render(cells)
    centre = top + 3 * (8 * row + 3) + 1, left + 3 * (8 * column + 3) + 1
    assert geometry.centre(row, column) == centre
    assert heat[centre] == 1
    assert heat.sum() == pytest.approx(heat[top : top + 240, left : left + 360].sum())


def test_gaussian_upsampling_keeps_corners_at_full_strength():
    geometry = plain((224, 224), Grid(8, 3.5, spread=12))
    np.testing.assert_allclose(geometry.render(np.ones((28, 28))), 1, atol=1e-5)
    cells = np.zeros((28, 28))
    cells[10, 20] = 1
    profile = geometry.render(cells)[83]
    assert profile[163 + 12] / profile[163] == pytest.approx(
        np.exp(-(11.5**2 - 0.25) / 288), rel=0.02
    )


def test_coverage_conserves_a_masks_area():
    mask = np.zeros((80, 80), bool)
    mask[30:33, 41:46] = True
    assert plain((80, 80), Grid(8, 0)).coverage(mask, (10, 10)).sum() * 64 == pytest.approx(15)


def test_regions_are_measured_as_by_hand():
    cells = np.zeros((40, 50), np.float32)
    cells[5:8, 10:14], cells[30, 0], cells[20, 20] = 2, 5, 0.9
    hot, block = find_regions(cells, plain((40, 50)), 1, pixel_size=(2, 2))
    assert (hot.box, hot.area, hot.peak) == ((30, 0, 31, 1), 1, 5)
    assert (block.box, block.area, block.length) == ((5, 10, 8, 14), 12, 5)
    assert (block.area_um2, block.length_um) == (48, 10)


def test_a_broad_faint_part_joins_its_hot_spot_and_a_thin_one_does_not():
    cells = np.zeros((40, 50), np.float32)
    cells[5:15, 5:25], cells[10, 10] = 0.3, 1.5  # a stain
    cells[30:32, 5:25], cells[30, 10] = 0.3, 1.5  # a faint line through a speck
    cells[20:26, 35:45] = 0.9  # broad, but nowhere above the level
    areas = (
        [(r.area, r.peak) for r in find_regions(cells, plain((40, 50)), 1, broad=broad)]
        for broad in (False, True)
    )
    assert list(areas) == [[(1, 1.5), (1, 1.5)], [(200, 1.5), (1, 1.5)]]


@given(st.integers(0, 1000), st.floats(0.2, 1.1), st.sampled_from([0, 12]), st.booleans())
def test_there_are_regions_exactly_when_the_verdict_is_defect(seed, threshold, spread, filled):
    cells = np.random.default_rng(seed).random((9, 12), np.float32) ** 8
    geometry = plain((70, 93), Grid(8, 3.5, spread))
    result = Result(float(cells.max()), threshold, cells=cells, geometry=geometry, filled=filled)
    assert bool(result.regions) == (result.verdict == "defect")


@given(st.integers(0, 180), st.integers(0, 250))
def test_a_template_is_found_to_the_pixel(top, left):
    part = np.kron(noise((12, 15)), np.ones((10, 10), np.uint8))
    scene = np.full((300, 400), 90, np.uint8)
    scene[top : top + 120, left : left + 150] = part * 0.8
    template = Template.cut(read_image(part), (0, 0, 120, 150))
    assert template.locate(read_image(scene)) == (top, left, 120, 150)


@pytest.mark.parametrize("scene", [noise((300, 400), 1), np.zeros((300, 400)), noise((50, 50))])
def test_a_poor_match_is_an_error(scene):
    template = Template.cut(read_image(fibres(0, shape=(200, 200))[0]), (5, 20, 100, 100))
    with pytest.raises(InputError, match=r"not found|smaller"):
        template.locate(read_image(scene))


def test_resizing_keeps_a_spot_where_the_geometry_says():
    photo = np.zeros((300, 500), np.uint8)
    photo[200:210, 100:110] = 255
    prepared = Preprocessing(size=(100, 100)).prepare(read_image(photo))
    spot = prepared.read()[..., 0]
    centre = (np.indices(spot.shape) * spot).sum(axis=(1, 2)) / spot.sum()
    np.testing.assert_allclose(prepared.geometry.centre(*centre), (204.5, 104.5), atol=0.01)
    assert abs(peak(spot) - centre).max() < 2
