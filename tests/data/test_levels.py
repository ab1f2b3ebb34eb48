import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_fcdd as nf
from napari_fcdd.data.images import read_image
from napari_fcdd.data.levels import Spread, choose_levels, exposure_range, spread_of, value_range
from napari_fcdd.data.preprocessing import Preprocessing
from napari_fcdd.inspection.familiarity import learn_familiar, look_of, objection
from napari_fcdd.training.synthetic import relit


def levels_of(kind, *spreads):
    return choose_levels((kind, Spread(*spread)) for spread in spreads)[0][kind]


@pytest.mark.parametrize(
    ("kind", "low", "high", "levels"),
    [
        ("uint8", 10, 200, (0, 255)),
        ("uint8", 120, 135, (0, 255)),  # a plain surface in a photo
        ("uint8", 2, 25, (0, 64)),
        ("uint8", 0, 3, (0, 32)),
        ("uint8", 0, 0, (0, 255)),
        ("uint16", 100, 3000, (0, 4095)),
        ("uint16", 65_000, 65_535, (63_487, 65_535)),
        ("int16", -1000, -900, (-1023, -767)),
        ("float32", 300, 300.25, (299.875, 300.375)),
    ],
)
def test_levels_equal_hand_calculations(kind, low, high, levels):
    assert levels_of(kind, (low, high) * 2) == levels


@pytest.mark.parametrize(
    ("low", "high", "levels"),
    [
        (2, 25, (0, 64)),
        (70, 90, (0, 128)),
        (120, 135, (64, 192)),
        (200, 232, (127, 255)),
        (120, 190, (0, 255)),
    ],
)
def test_a_model_that_is_relit_gets_twice_the_contrast_of_a_plain_photo(low, high, levels):
    spread = Spread(low, high, low, high)
    assert choose_levels([("uint8", spread)], relit=True)[0] == {"uint8": levels}


@given(st.integers(80, 200), st.integers(0, 999))
def test_a_raised_black_changes_neither_relighting_nor_the_familiar_exposures(grey, seed):
    pixels = np.random.default_rng(seed).integers(grey, grey + 20, (24, 24)).astype(np.uint8)
    image, found = read_image(pixels), []
    for raised in (False, True):
        levels = choose_levels([("uint8", spread_of(image))], relit=raised)[0]
        black, white = levels["uint8"]
        prepared, exposure = (
            Preprocessing(levels).prepare(image),
            exposure_range("uint8", (black, white)),
        )
        lit = relit(prepared.floats(), exposure, 0.35, np.random.default_rng(seed))
        familiar, _ = learn_familiar([look_of(prepared)], np.ones((1, 4), np.float32), exposure[0])
        limits = np.add(familiar.brightness, (0.01, -0.03))  # without the fixed margins
        found.append(black + np.append(lit, limits) * (white - black))
    assert white - black == 128
    np.testing.assert_allclose(found[1], found[0], atol=0.1)


@given(st.integers(0, 60_000), st.integers(8, 5000))
def test_sixteen_bit_values_lie_within_the_levels_and_fill_much_of_them(low, span):
    black, white = levels_of("uint16", (low, low + span) * 2)
    assert 0 <= black <= low < low + span <= white <= 65_535
    assert span >= (white - black) / 4 - 1


def test_one_image_at_another_level_widens_them_but_a_glaring_speck_does_not():
    steady = [(30_000, 30_500) * 2] * 8
    speck, other_day = (0, 65_535, 30_000, 30_500), (36_000, 36_500) * 2
    assert levels_of("uint16", *steady, speck) == levels_of("uint16", *steady)
    black, white = levels_of("uint16", *steady, other_day)
    assert black <= 30_000 < 36_500 <= white


def test_the_input_saturates_unless_a_training_image_would():
    usual, bright = ("uint16", Spread(0, 900, 10, 800)), ("uint16", Spread(0, 4000, 10, 3500))
    assert choose_levels([usual] * 8) == ({"uint16": (0, 1023)}, True)
    assert choose_levels([usual] * 8 + [bright]) == ({"uint16": (0, 1023)}, False)


@pytest.mark.parametrize(
    ("kind", "low", "high", "levels"),
    [("uint16", 30_200, 31_000, (29_696, 31_744)), ("uint8", 2, 25, (0, 64))],
)
def test_a_burnt_in_bar_does_not_set_the_levels(kind, low, high, levels):
    pixels = np.random.default_rng(0).integers(low, high, (300, 400)).astype(kind)
    pixels[270:], pixels[280:290, 20:200] = 0, np.iinfo(kind).max
    assert choose_levels([(kind, spread_of(read_image(pixels)))]) == ({kind: levels}, True)


@pytest.mark.parametrize("filled", [20, 50, 80])
def test_a_scan_that_is_mostly_fill_is_like_itself(filled):
    pixels = np.random.default_rng(0).integers(30_200, 31_000, (100, 100)).astype(np.uint16)
    pixels[:filled] = 0
    levels, bounded = choose_levels([("uint16", spread_of(image := read_image(pixels)))])
    look = look_of(Preprocessing(levels, bounded=bounded).prepare(image))
    familiar, _ = learn_familiar([look] * 2, np.ones((2, 4), np.float32))
    assert objection(familiar, look, 0) == ""
    assert "far brighter" in objection(familiar, look._replace(brightness=1), 0)


def test_an_image_of_two_values_keeps_both():
    assert spread_of(read_image(255 * np.tri(64, dtype=np.uint8))) == (0, 255, 0, 255)


def test_hot_dead_and_missing_pixels_do_not_set_the_range():
    pixels = np.full((300, 300), 500, np.float32)
    pixels[:20], pixels[100, :3] = 700, (0, 65_535, np.nan)
    assert value_range(read_image(pixels)) == (500, 700)
    with pytest.raises(nf.InputError, match="pixel with a value"):
        value_range(read_image(pixels * np.nan))
