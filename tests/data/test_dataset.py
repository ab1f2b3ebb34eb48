import numpy as np
import PIL.Image
import pytest
from scipy import ndimage
from support import noise, save

from napari_fcdd import InputError, UsageError
from napari_fcdd.data.dataset import open_dataset, sounds_good
from napari_fcdd.data.masks import read_mask


def tree(root, *names):
    for seed, name in enumerate(names):
        save(root / name, noise((8, 8), seed))
    return root


def masks_of(dataset, root):
    return {s.name: s.mask.relative_to(root).as_posix() for s in dataset.samples if s.mask}


@pytest.mark.parametrize(
    "name", ["good", "OK", "ok_front", "Normal", "0_good", "defect-free", "no defects"]
)
def test_names_of_good_parts(name):
    assert sounds_good(name)


@pytest.mark.parametrize(
    "name", ["not_ok", "NotOK", "NOK", "no-good", "abnormal", "broken", "n.i.O.", "hook"]
)
def test_names_of_other_parts(name):
    assert not sounds_good(name)


def test_lots_are_followed_and_system_files_passed_over(tmp_path):
    tree(tmp_path, "OK/lot 1/a.JPG", "OK/lot 2/a.JPG", "OK/._a.JPG", "傷/b.1.png", ".trash/c.png")
    (tmp_path / "OK/Thumbs.db").write_text("")
    dataset = open_dataset(tmp_path)
    assert [s.name for s in dataset.samples] == ["OK/lot 1/a.JPG", "OK/lot 2/a.JPG", "傷/b.1.png"]
    assert (dataset.good, dataset.counts) == ("OK", {"OK": 2, "傷": 1})


def test_an_unclear_good_class_asks_for_the_option(tmp_path):
    tree(tmp_path, "a/1.png", "not_ok/2.png")
    with pytest.raises(UsageError, match="--good"):
        open_dataset(tmp_path).require_good()
    assert open_dataset(tmp_path, good="A").good == "a"


def test_the_mvtec_layout_is_not_three_classes(tmp_path):
    images = "train/good/000.png", "test/good/000.png", "test/cut/000.png", "test/hole/000.png"
    tree(tmp_path, *images, "ground_truth/cut/000_mask.png", "ground_truth/hole/000_mask.png")
    training = open_dataset(tmp_path)
    assert (training.counts, masks_of(training, tmp_path)) == ({"good": 1}, {})
    assert masks_of(open_dataset(tmp_path, split="test"), tmp_path) == {
        "cut/000.png": "ground_truth/cut/000_mask.png",
        "hole/000.png": "ground_truth/hole/000_mask.png",
    }


def test_a_shared_name_gives_the_mask_to_the_defective_image(tmp_path):
    tree(tmp_path, "d/good/1.jpg", "d/bad/1.jpg", "m/1.png")
    assert masks_of(open_dataset(tmp_path / "d", masks=tmp_path / "m"), tmp_path) == {
        "bad/1.jpg": "m/1.png"
    }


def test_masks_beside_their_images_are_not_images(tmp_path):
    tree(tmp_path, "good/1.png", "bad/2.png", "bad/2_mask.png")
    assert masks_of(open_dataset(tmp_path, masks=tmp_path), tmp_path) == {
        "bad/2.png": "bad/2_mask.png"
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["d/cut/1.png", "d/hole/1.png", "m/1.png"], "fits more than one image"),
        (["d/bad/1.png", "m/other.png"], "no mask here"),
        (["d/bad/1.png", "d/stray.png", "m/1.png"], "stray.png: is in no class folder"),
    ],
)
def test_doubtful_layouts_are_refused(tmp_path, files, message):
    tree(tmp_path, "d/good/0.png", *files)
    with pytest.raises((InputError, UsageError), match=message):
        open_dataset(tmp_path / "d", masks=tmp_path / "m")


def test_an_empty_class_is_named(tmp_path):
    (tree(tmp_path, "good/1.png") / "bad").mkdir()
    with pytest.raises(InputError, match="bad: this class holds no images"):
        open_dataset(tmp_path)


MARK = np.zeros((40, 60), bool)
MARK[8:24, 16:32] = MARK[32:, 48:] = True


def palette_mask():
    mask = PIL.Image.fromarray(MARK.astype(np.uint8), "P")
    mask.putpalette([255, 255, 255, 0, 0, 0])
    return mask


@pytest.mark.parametrize(
    ("mask", "suffix"),
    [
        (PIL.Image.fromarray(MARK), ".png"),
        (PIL.Image.fromarray(MARK.astype(np.uint8)), ".png"),
        (PIL.Image.fromarray(MARK * np.uint8(255)), ".jpg"),
        (PIL.Image.fromarray(MARK.astype(np.float32)), ".tif"),
        (PIL.Image.fromarray(np.array([0, 3, 200], np.uint16)[ndimage.label(MARK)[0]]), ".tif"),
        (PIL.Image.fromarray(ndimage.gaussian_filter(MARK * np.uint8(255), 0.6)), ".png"),
        (PIL.Image.fromarray(MARK[..., None] * np.array([0, 0, 0, 128], np.uint8)), ".png"),
        (PIL.Image.fromarray(MARK[..., None] * np.array([0, 0, 200], np.uint8)), ".png"),
        (palette_mask(), ".png"),
    ],
)
def test_masks_as_people_save_them(tmp_path, mask, suffix):
    mask.save(tmp_path / f"m{suffix}")
    np.testing.assert_array_equal(read_mask(tmp_path / f"m{suffix}", MARK.shape), MARK)


def test_a_mask_of_the_wrong_size_is_named(tmp_path):
    with pytest.raises(InputError, match=r"m\.png: the mask is 60×40, but its image is 40×60"):
        read_mask(save(tmp_path / "m.png", MARK), (60, 40))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("image,width\nä.png,1.5\nlot/b.png,-20\n", "utf-8"),
        ("Bild;Breite\r\nä.png;1,5\r\nlot\\b.png;-20\r\n", "cp1252"),
        (
            "Welds, May\n\nFILE,id,Target\nÄ.PNG,7,1.5\n,,\nb,8,-20\nelsewhere.png,9,3\n",
            "utf-8-sig",
        ),
        ("1.5\tä\n-2e1\tb.png\n", "utf-16"),
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text, encoding):
    tree(tmp_path, "d/ä.png", "d/lot/b.png", "d/masks/b.png")
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    samples = open_dataset(tmp_path / "d", targets=tmp_path / "t.csv").samples
    assert {s.name: s.target for s in samples} == {"ä.png": 1.5, "lot/b.png": -20}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;1,234\nb;2,345", "line 1: is the mark"),
        ("a;900\nb;2.345", "line 2: is the mark"),
        ("a,1\nb,n/a", "line 2: 'n/a' is not a number"),
        ("a,1", "no value for 1 image"),
        ("a,1\nb,2\na,3", "line 3: gives a.png a second"),
        ("a,1,5\nb,2,5", "2 columns of numbers"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, text, message):
    tree(tmp_path, "d/a.png", "d/b.png")
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path / "d", targets=tmp_path / "t.csv")
