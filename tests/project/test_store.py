import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import noise, save

import napari_fcdd as nf
from napari_fcdd.data.dataset import open_dataset
from napari_fcdd.data.manifest import FILE_NAME
from napari_fcdd.project.versions import Versions

SHAPE = (40, 60)


def training(project):
    return [entry for entry in project.images if entry.split == "train"]


def stroke(value, rows=slice(5, 9)):
    strokes = np.zeros(SHAPE, np.uint8)
    strokes[rows, 10:30] = value
    return strokes


def test_an_unsorted_folder_is_unlabelled_and_a_fifth_is_set_aside(project, photos):
    assert [project.class_of(entry) for entry in project.images] == [None] * 10
    assert len(training(project)) == 8
    assert project.add(photos) == []
    later = project.add(save(photos.parent / "next/a.png", noise(SHAPE)).parent)
    assert [entry.split for entry in later] == ["train"]
    assert {path.suffix for path in photos.rglob("*.*")} == {".png"}


def test_class_folders_bring_their_labels_masks_and_split(parts, tmp_path):
    with nf.Project.create(tmp_path / "p") as project:
        project.add(parts / "train")
    with nf.Project.create(tmp_path / "q") as project:
        project.add(parts)
    assert open_dataset(tmp_path / "p", split="test").counts == {"good": 1, "defective": 1}
    assert open_dataset(tmp_path / "q", split="test").counts == {"good": 4, "defective": 4}
    sample = next(s for s in open_dataset(tmp_path / "q").samples if s.mask)
    mask = np.asarray(PIL.Image.open(parts / "train/masks" / sample.path.name))
    truth = sample.truth(mask.shape)
    assert (truth.defect == mask).all() and (truth.sound == ~mask).all()


def test_unpainted_is_unknown_until_the_image_is_complete(project):
    entry = training(project)[0]
    strokes = (
        stroke(project.value_of("crack")) + stroke(1, slice(20, 22)) + stroke(2, slice(30, 31))
    )
    project.paint(entry, strokes)
    project.flush()
    (sample,) = open_dataset(project.folder).samples
    truth = sample.truth(SHAPE)
    assert (sample.label, truth.defect.sum(), truth.sound.sum()) == ("crack", 80, 40)
    project.change([entry], complete=True)
    project.flush()
    assert open_dataset(project.folder).samples[0].truth(SHAPE).sound.sum() == 2400 - 80 - 20


def test_a_painted_defect_outweighs_good_until_it_is_undone(project):
    entry = project.images[0]
    project.label([entry], "good")
    project.paint(entry, stroke(3))
    with pytest.raises(nf.UsageError, match="painted defect"):
        project.label([entry], "good")
    assert project.class_of(entry) == "defect"
    project.paint(entry, stroke(0))
    project.flush()
    assert project.class_of(entry) == "good"


@given(
    height=st.integers(1, 700),
    width=st.integers(1, 700),
    seed=st.integers(0, 99),
    name=st.text(min_size=1).map(lambda text: " ".join(f"x{text}".split())),
)
def test_whatever_is_stored_comes_back(tmp_path_factory, height, width, seed, name):
    root = tmp_path_factory.mktemp("trip")
    strokes = noise((height, width), seed) % 5 * (noise((height, 1), seed) > 200)
    area = nf.Area(shape=(height, width), keep=[[(0, 0), (0, seed / 7), (9, 9)]])
    with nf.Project.create(root / "p") as project:
        (entry,) = project.add([save(root / "a.png", noise((2, 2)))])
        project.label([entry], name)
        project.paint(entry, strokes)
        project.configure(area=area, pixel_size=seed + 0.1)
    with nf.Project(root / "p") as again:
        assert again.manifest == project.manifest
        assert (again.images[0].label, again.manifest.area) == (name, area)
        np.testing.assert_array_equal(again.strokes(entry, (height, width)), strokes)
    np.testing.assert_array_equal(PIL.Image.open(root / "p/annotations/000001.tif"), strokes)


def test_it_survives_moving_with_or_without_its_images(project, photos, tmp_path):
    project.label(project.images, "good")
    project.close()
    shutil.copytree(photos.parent, tmp_path / "copy")
    assert open_dataset(tmp_path / "copy/project").samples[0].path.is_relative_to(tmp_path / "copy")
    alone = shutil.move(project.folder, tmp_path / "alone")
    assert open_dataset(alone).samples[0].path.is_relative_to(photos)

    moved = shutil.move(photos, tmp_path / "elsewhere")
    with pytest.raises(nf.InputError, match="no longer in"):
        open_dataset(alone)
    save(tmp_path / "namesakes/lot 0/0.png", noise((9, 9)))
    with nf.Project(alone) as again:
        with pytest.raises(nf.InputError, match="does not hold"):
            again.relocate(tmp_path / "namesakes")
        again.relocate(moved)
    assert all(sample.path.exists() for sample in open_dataset(alone).samples)


def test_a_second_opening_cannot_overwrite_the_first(project):
    project.label(project.images[:1], "good")
    project.flush()
    with nf.Project(project.folder) as second:
        for change in (
            lambda: second.label(second.images, None),
            lambda: second.paint(second.images[0], stroke(3)),
        ):
            with pytest.raises(nf.UsageError, match="another window"):
                change()
    project.close()
    with nf.Project(project.folder) as third:
        assert (third.images[0].label, third.saver.obstacle) == ("good", "")


def test_a_full_disk_loses_nothing_and_is_tried_again(project, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    entry = project.images[0]
    project.paint(entry, stroke(3))
    project.flush()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        project.paint(entry, stroke(1))
        with pytest.raises(nf.InputError, match="No space"):
            project.close()
        assert nf.Project(project.folder).strokes(entry, SHAPE).max() == 3
    project.close()
    assert nf.Project(project.folder).strokes(entry, SHAPE).max() == 1


SAVER = """
import itertools, os, sys
import numpy as np
from napari_fcdd.project.store import Project

def say(word):
    # In one write: print may take two, and a kill between them would tear the line.
    os.write(1, f"{word}\\n".encode())

for line in sys.stdin:
    if os.fork():
        os.wait()
        say("dead")
        continue
    project = Project(sys.argv[1])
    say(os.getpid())
    for edit in itertools.count(int(line)):
        strokes = np.zeros((40, 60), np.uint8)
        strokes.flat[:edit] = 1 + edit % 3
        project.paint(project.images[edit % 2], strokes)
        project.configure(pixel_size=edit)
        project.flush()
        say(edit)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="starting Python 50 times would take too long")
def test_killing_at_50_random_moments_loses_no_saved_edit(project):
    project.close()
    chance, saved = random.Random(0), 0
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", SAVER, project.folder], **pipes) as saver:
        for _ in range(50):
            print(saved + 1, file=saver.stdin)
            child, printed = int(saver.stdout.readline()), [saver.stdout.readline() for _ in "ab"]
            time.sleep(chance.uniform(0, 0.015))
            os.kill(child, 9)
            saved = int([*printed, *iter(saver.stdout.readline, "dead\n")][-1])
            with nf.Project(project.folder) as reopened:
                assert reopened.manifest.pixel_size in (saved, saved + 1)
                for edit in (saved - 1, saved):
                    entry = reopened.images[edit % 2]
                    strokes = reopened.strokes(entry, SHAPE)
                    kept = np.count_nonzero(strokes)
                    assert kept in (edit, edit + 2)
                    assert entry.painted == (1 + kept % 3,)


def test_a_project_is_never_made_among_images(photos):
    with pytest.raises(nf.UsageError, match="holds images"):
        nf.Project.create(photos / "lot 0")
    with nf.Project.create(photos / "p") as project, pytest.raises(nf.UsageError, match="among"):
        project.add(photos)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "newer"),
        ({"images": [{"id": 1, "folder": 0, "name": "../../x.png"}]}, "leads out"),
        ({"images": [{"id": 1, "folder": 0, "name": "/etc/x.png"}]}, "leads out"),
        ({"images": [{"id": 1, "folder": 5, "name": "x.png"}]}, "not listed"),
    ],
)
def test_a_damaged_project_file_is_named(project, change, message):
    project.close()
    file = project.folder / FILE_NAME
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(nf.InputError, match=f"{FILE_NAME}.*{message}"):
        nf.Project(project.folder)


def test_a_lost_or_outgrown_annotation_does_not_pass_for_an_empty_one(project):
    entry = project.images[0]
    project.paint(entry, stroke(3))
    with pytest.raises(nf.InputError, match="was painted on 60×40"):
        project.strokes(entry, (60, 40))
    shutil.rmtree(project.folder / "annotations")
    with pytest.raises(nf.InputError, match=r"000001\.tif"):
        project.strokes(entry, SHAPE)


def test_a_project_of_format_1_still_opens_whole(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "p")
    with nf.Project(folder) as project:
        known = [(project.class_of(e), e.split, e.complete) for e in project.images]
        assert known == [("good", "train", False), ("crack", "train", True), (None, "test", False)]
        assert np.bincount(project.strokes(project.images[1], (24, 32)).ravel()).tolist() == [
            *(748, 8, 2, 0, 10)
        ]
        assert (project.manifest.pixel_size, len(project.manifest.area.leave_out)) == (2.5, 1)
        shutil.copy(
            Path(__file__).parents[1] / "models/pinned/format-1-fcdd.fcdd",
            folder / "models/0001.fcdd",
        )
        versions = Versions(project)
        assert versions.open(versions.current).header.threshold.value == 1.5
        assert versions.scores(versions.current)[3].value == 0.25
    assert open_dataset(folder).counts == {"good": 1, "crack": 1}
