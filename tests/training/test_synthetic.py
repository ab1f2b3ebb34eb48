import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import color, draw
from support import distance_to, peak, save, train_briefly

from napari_fcdd.training import synthetic

COPPER, GROUND = (170, 120, 90), (40, 40, 40)


def disc(shape, centre, radius):
    inside = np.zeros(shape, bool)
    inside[draw.disk(centre, radius, shape=shape)] = True
    return inside


def photo_of(inside, seed):
    smooth = ndimage.gaussian_filter(np.where(inside[..., None], COPPER, GROUND), (0.7, 0.7, 0))
    return np.random.default_rng(seed).normal(smooth, 2).round().astype(np.uint8)


@given(st.integers(0, 999), st.integers(1, 150), st.integers(1, 150), st.sampled_from([1, 3]))
def test_defects_fit_any_image_and_stay_within_its_range(seed, height, width, channels):
    pixels = np.repeat(disc((height, width), (40, 40), 35)[..., None], channels, 2).astype("f4")
    damaged, mask = synthetic.add_defects(pixels, np.random.default_rng(seed))
    assert (damaged.shape, damaged.dtype, mask.shape) == (pixels.shape, "f4", (height, width))
    assert np.abs(damaged - 0.5).max() < 0.5 + 1e-6


@given(st.integers(0, 999))
def test_nicks_move_an_outline_and_leave_a_weave_alone(seed):
    rng, inside = np.random.default_rng(seed), disc((200, 200), (100, 100), 60)
    pixels = np.where(inside, 0.8, 0.2).astype(np.float32)[..., None]
    damaged, mask = synthetic._nicked(pixels, 8, rng, 1)
    crossed = (damaged[..., 0] > 0.5) != inside
    assert crossed.any() and mask[ndimage.binary_opening(crossed)].all()
    assert np.abs(np.hypot(*(np.argwhere(mask) - 100).T) - 60).max() < 30

    weave = np.where((np.indices((200, 200, 1)) // 2).sum(0) % 2, 0.65, 0.35).astype(np.float32)
    assert not synthetic._nicked(weave, 8, rng, 1)[1].any()


def test_some_defects_of_a_colour_image_do_not_show_in_grey():
    pixels = np.full((512, 512, 3), (0.6, 0.5, 0.4), np.float32)
    pairs = [synthetic.add_defects(pixels, np.random.default_rng(seed)) for seed in range(8)]
    marked = np.concatenate([damaged[mask] for damaged, mask in pairs])
    luma = color.rgb2yiq(marked)[:, 0] - color.rgb2yiq(pixels[0, 0])[0]
    assert 0.1 < np.mean(np.abs(luma) < 0.002) < 0.5


@pytest.fixture(scope="module")
def washers(tmp_path_factory):
    """A model of a small part at one end of a long field, and the crops that it practised on."""
    folder, crops, add = tmp_path_factory.mktemp("washers"), [], synthetic.add_defects
    for seed in range(8):
        save(folder / f"good/{seed}.png", photo_of(washer(seed), seed))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthetic, "add_defects", lambda *a: crops.append(a[0]) or add(*a))
        return train_briefly(folder), crops


def washer(shift):
    shape, centre = (200, 1600), (96 + shift, 120 + 3 * shift)
    return disc(shape, centre, 80) & ~disc(shape, centre, 30)


def test_practice_defects_go_on_a_small_part(washers):
    """A crop drawn anywhere would hold it one time in four."""
    assert np.mean([crop.max() > 0.4 for crop in washers[1]]) > 0.8


def test_a_chip_and_a_spot_of_another_hue_are_found(washers):
    model, part = washers[0], washer(4)
    chip, spot = disc(part.shape, (100, 212), 6), disc(part.shape, (100, 186), 5)
    green = np.where(spot[..., None], (-24, 14, -9), 0)  # as light as before
    for photo, where in ((photo_of(part & ~chip, 9), chip), (photo_of(part, 9) + green, spot)):
        result = model.predict(photo.astype(np.uint8))
        assert result.verdict != "good" and distance_to(where, peak(result.heatmap)) <= 8
    assert model.predict(photo_of(part, 9)).verdict == "good"
