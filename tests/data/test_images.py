import time

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile
import zarr
from support import noise, save

from napari_fcdd import InputError
from napari_fcdd.data.images import read_image
from napari_fcdd.data.levels import Spread, choose_levels
from napari_fcdd.data.preprocessing import Preprocessing

GREY, RGB = noise((20, 30)), noise((20, 30, 3))
DEEP = noise((20, 30, 3), dtype=np.uint16)


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif", ".PNG"])
@pytest.mark.parametrize("pixels", [GREY, RGB])
def test_lossless_formats_give_the_pixels(tmp_path, suffix, pixels):
    image = read_image(save(tmp_path / f"a.b c{suffix}", pixels))
    np.testing.assert_array_equal(image.pixels, np.atleast_3d(pixels))


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzw"},
        {"tile": (16, 16)},
        {"bigtiff": True},
        {"byteorder": ">"},
        {"ome": True},
    ],
)
def test_tiff_layouts(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", DEEP, photometric="rgb", **options)
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").pixels, DEEP)


def test_planar_and_inverted_tiffs(tmp_path):
    planes = np.moveaxis(RGB, 2, 0)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    tifffile.imwrite(tmp_path / "b.tif", 255 - GREY, photometric="miniswhite")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").pixels, RGB)
    np.testing.assert_array_equal(read_image(tmp_path / "b.tif").pixels[..., 0], GREY)


def test_sixteen_bit_colour_png_keeps_its_low_bits(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(DEEP))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png").pixels, DEEP)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *[(mode, suffix) for mode in ("P", "RGBA", "LA", "1") for suffix in (".png", ".tif")],
        *[("CMYK", ".tif"), ("CMYK", ".jpg"), ("P", ".bmp")],
    ],
)
def test_colour_modes_equal_pillows_rendering(tmp_path, mode, suffix):
    path = tmp_path / f"a{suffix}"
    PIL.Image.fromarray(RGB).convert(mode).save(path)
    with PIL.Image.open(path) as file:
        expected = np.asarray(file.convert("RGB"))
    np.testing.assert_array_equal(
        np.broadcast_to(read_image(path).pixels, expected.shape), expected
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_equals_pillows(tmp_path, orientation, suffix):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    path = save(tmp_path / f"a{suffix}", RGB, exif=exif)
    with PIL.Image.open(path) as file:
        np.testing.assert_array_equal(read_image(path).pixels, PIL.ImageOps.exif_transpose(file))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"imagej": True, "resolution": (4, 2), "metadata": {"unit": "um"}}, (0.5, 0.25)),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}}, (0.5, 0.25)),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}, (0.5, 0.5)),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
    ],
)
def test_pixel_size(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", GREY, **options)
    assert read_image(tmp_path / "a.tif").pixel_size == expected


def test_ome_zarr(tmp_path):
    group = zarr.open_group(tmp_path / "a.ome.zarr", mode="w")
    group.create_array("0", data=GREY[None, None])
    axes = [{"name": "t"}, {"name": "c"}, *({"name": a, "unit": "micrometer"} for a in "yx")]
    finest = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 2, 3]}]}
    group.attrs["ome"] = {"multiscales": [{"axes": axes, "datasets": [finest]}]}
    image = read_image(tmp_path / "a.ome.zarr")
    np.testing.assert_array_equal(image.pixels[..., 0], GREY)
    assert image.pixel_size == (2, 3)


@pytest.mark.parametrize("pages", [2, 3, 4])
def test_a_stack_is_not_taken_for_channels(tmp_path, pages):
    for _ in range(pages):
        tifffile.imwrite(tmp_path / "a.tif", GREY, append=True)
    with pytest.raises(InputError, match=f"a.tif: holds {pages} images"):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_a_cut_off_file_is_named(tmp_path, suffix):
    path = save(tmp_path / f"half{suffix}", noise((200, 200)))
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match=f"half{suffix}: cannot be read"):
        read_image(path)


def test_an_oversized_image_is_refused_from_its_header(tmp_path):
    zarr.create_array(tmp_path / "vast.zarr", shape=(10**6, 10**6), dtype="u1")
    started = time.process_time()
    with pytest.raises(InputError, match="over the limit"):
        read_image(tmp_path / "vast.zarr")
    assert time.process_time() - started < 1


def test_arrays_may_have_their_channels_first():
    np.testing.assert_array_equal(read_image(np.moveaxis(RGB, 2, 0)).pixels, RGB)
    with pytest.raises(InputError, match="not one grey or colour image"):
        read_image(np.zeros((7, 20, 30)))


def test_a_fingerprint_follows_the_picture_not_the_file(tmp_path):
    same = [save(tmp_path / "a.png", GREY), save(tmp_path / "b.bmp", np.dstack([GREY] * 3)), GREY]
    assert len({read_image(source).fingerprint() for source in same}) == 1
    assert read_image(GREY ^ 1).fingerprint() != read_image(GREY).fingerprint()


def test_intensity_scaling_is_the_stored_one_not_each_images():
    twelve_bit = Preprocessing(choose_levels([("uint16", Spread(10, 3000, 10, 3000))])[0])
    dim = read_image(np.full((9, 9), 819, np.uint16))
    np.testing.assert_allclose(twelve_bit.prepare(dim).read(), 0.2)


def test_gaps_take_a_neighbours_value():
    pixels = np.full((10, 10), 0.5, np.float32)
    pixels[3, 4], pixels[0, 0] = np.nan, np.inf
    prepared = Preprocessing({"float32": (0, 1)}).prepare(read_image(pixels))
    assert (prepared.read() == 0.5).all()
    assert prepared.missing == 0.02
