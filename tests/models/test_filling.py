import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import SHAPE, with_header

import napari_fcdd as nf
from napari_fcdd.data.area import Area
from napari_fcdd.demo import fibres
from napari_fcdd.models import filling


def filled(cells):
    return filling.filled(torch.from_numpy(cells.astype(np.float32))).numpy()


@st.composite
def maps(draw):
    shape = draw(st.integers(1, 40)), draw(st.integers(1, 40))
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    return np.exp(rng.normal(-3, draw(st.floats(0, 4)), shape)).astype(np.float32)


@given(maps())
def test_filling_equals_scipys_filters(cells):
    edge = {"mode": "nearest"}
    level = ndimage.grey_opening(
        ndimage.uniform_filter(np.log(cells.clip(1e-8)), 3, **edge), 5, **edge
    )
    broad = 10 * np.exp(ndimage.uniform_filter(level, 7, **edge))
    expected = 1 / (1 / broad + 1 / ndimage.maximum_filter(cells, 13, **edge))
    np.testing.assert_allclose(filled(cells), np.maximum(cells, expected), rtol=1e-4)


@given(maps())
def test_the_peak_keeps_its_place_and_value_and_what_is_left_out_stays_out(cells):
    cells[::7, 1::5] = 0
    after = filled(cells)
    assert (after.max(), after.argmax()) == (cells.max(), cells.argmax())
    assert ((after == 0) == (cells == 0)).all()


def test_a_patchy_stain_is_filled_and_a_hairline_is_not_widened():
    cells = np.full((60, 60), 1e-4)
    cells[50, 5:55] = 5
    cells[5:30, 5:30] = 0.2
    cells[5:30:4, 5:30:4] = 3
    after = filled(cells)
    assert (after[10:25, 10:25] > 1).all()
    assert (after[[49, 51]] < 0.01).all()


@pytest.fixture(scope="module")
def stained():
    photo = fibres(301, 0, SHAPE)[0]
    photo[40:160, 60:220] = 255 - photo[40:160, 60:220]
    return photo


def test_a_broad_defect_is_measured_nearer_its_size_with_the_same_score(fcdd, stained):
    layout = fcdd.header.layout.model_copy(update={"filled": False})
    plain = with_header(fcdd, layout=layout)
    before, after = plain.predict(stained), fcdd.predict(stained)
    assert after.score == before.score == after.cells.max()
    errors = [abs(result.area_fraction * stained.size - 120 * 160) for result in (before, after)]
    assert errors[1] < 0.9 * errors[0]
    np.testing.assert_array_equal(nf.explain(fcdd, stained).heatmap, after.heatmap)


def test_nothing_seeps_in_from_beyond_the_area_to_inspect(fcdd, stained):
    area = Area(shape=SHAPE, leave_out=(((20, 40), (20, 240), (180, 240), (180, 40)),))
    model = with_header(fcdd, area=area)
    result = model.predict(stained)
    assert result.cells.max() == result.score < fcdd.predict(stained).score
    assert not result.heatmap[30:170, 50:230].any()
