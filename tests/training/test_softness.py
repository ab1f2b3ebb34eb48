"""On soft images, the practice defects must be soft too, and sharp specks must still be found."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import data
from support import distance_to, peak, save, train_briefly

from napari_fcdd.demo import fibres
from napari_fcdd.training import softness, synthetic


def blur_of(pixels):
    return softness.blur(np.array(softness.curvatures(np.atleast_3d(pixels).astype(np.float32))))


def test_a_parabola_bends_with_the_square_of_the_block():
    parabola = np.tile(np.arange(67, dtype=np.float32) ** 2, (9, 1))[..., None]
    assert softness.curvatures(parabola) == pytest.approx([8, 32, 128])


@pytest.mark.parametrize("photo", ["camera", "brick", "grass", "coins", "astronaut"])
def test_a_photo_is_sharp_until_it_is_blurred(photo):
    pixels = getattr(data, photo)().astype(np.float32)
    blurred = (ndimage.gaussian_filter(pixels, sigma, axes=(0, 1)) for sigma in (0, 7))
    assert list(map(blur_of, blurred)) == [1, 8]


@given(st.integers(1, 40), st.integers(1, 40), st.floats(0, 1))
def test_a_blank_image_of_any_size_is_not_called_soft(height, width, grey):
    assert blur_of(np.full((height, width), grey)) == 1


def test_noise_on_gentle_shading_is_not_called_soft():
    shading = 60 * np.sin(np.arange(512) / 80)
    assert blur_of(np.random.default_rng(0).normal(shading, 1, (512, 512))) == 1


@given(st.integers(0, 999), st.integers(1, 200), st.integers(1, 200), st.sampled_from([4, 8]))
def test_soft_defects_fit_any_image_and_are_marked(seed, height, width, scale):
    plain = np.full((height, width, 1), 0.5, np.float32)
    damaged, mask = synthetic.add_defects(plain, np.random.default_rng(seed), scale)
    assert (damaged.shape, mask.any()) == (plain.shape, (damaged != plain).any())


def soft(seed, defects=0):
    """Fibres as a sensor four times as fine would see them through the same lens."""
    photo, mask = fibres(seed, defects, (100, 130))
    photo = ndimage.gaussian_filter(ndimage.zoom(photo.astype(float), 4, order=1), 4)
    photo = np.random.default_rng(seed).normal(photo, 1).round().astype(np.uint8)
    return photo, ndimage.zoom(mask, 4, order=0)


def test_a_model_of_soft_images_finds_soft_defects_and_sharp_specks(tmp_path, monkeypatch):
    scales, add = [], synthetic.add_defects
    monkeypatch.setattr(synthetic, "add_defects", lambda *a: scales.append(a[2]) or add(*a))
    for seed in range(8):
        save(tmp_path / f"good/{seed}.png", soft(seed)[0])
    model = train_briefly(tmp_path)
    assert set(scales) == {1, 8} and scales.count(1) < len(scales) / 3

    good, speck = soft(50)[0], np.zeros((400, 520), bool)
    speck[250:255, 300:305] = True
    for photo, mask in (soft(201, 1), (np.where(speck, 250, good).astype(np.uint8), speck)):
        result = model.predict(photo)
        assert result.score > 2 * model.predict(good).score
        assert distance_to(mask, peak(result.heatmap)) <= 16
