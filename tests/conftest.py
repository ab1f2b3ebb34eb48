import os
import shutil
import signal
import sys
import tempfile

import pytest
from hypothesis import Phase, settings

# Exactness is tested in float32, and on the processor unless the caller names a GPU.
os.environ.setdefault("NAPARI_FCDD_DEVICE", "cpu")
os.environ["NAPARI_FCDD_PRECISION"] = "float32"
os.environ["NAPARI_FCDD_CACHE"] = tempfile.mkdtemp(prefix="fcdd-tests-")

from support import EPOCHS, SHAPE, save

import napari_fcdd as nf
from napari_fcdd.cli import main
from napari_fcdd.demo import fibres, write_fibres

settings.register_profile(
    "quick",
    phases=[Phase.generate],
    max_examples=30,
    deadline=None,
    derandomize=True,
    database=None,
)
settings.load_profile("quick")

SLOW_FIXTURES = {"accurate", "cropping", "drafted", "plain", "tiny", "washers"}

# A shell's background job ignores Ctrl+C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep in one process the tests that share the keyboard, or a model that is slow to train."""
    for item in items:
        kind = getattr(item, "callspec", None) and item.callspec.params.get("kind")
        if item.path.parent.name == "gui":
            item.add_marker(pytest.mark.xdist_group("window"))
        elif shared := SLOW_FIXTURES.intersection([*item.fixturenames, str(kind)]):
            item.add_marker(pytest.mark.xdist_group(min(shared)))


def pytest_unconfigure():
    shutil.rmtree(os.environ["NAPARI_FCDD_CACHE"], ignore_errors=True)


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    """Small fibre photos in train and test, each with good, defective and masks."""
    root = tmp_path_factory.mktemp("parts")
    write_fibres(root / "train", 8, SHAPE, defects=2)
    write_fibres(root / "test", 4, SHAPE, seed=100, defects=1)
    return root


@pytest.fixture(scope="session")
def fcdd(parts):
    return nf.train(parts / "train", epochs=EPOCHS)


@pytest.fixture(scope="session")
def drafted(parts):
    """With every default, so from drafts where the processor can make them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("NAPARI_FCDD_PRECISION")
        return nf.train(parts / "train")


@pytest.fixture(scope="session")
def fcdd_file(fcdd, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "fibres.fcdd"
    fcdd.save(path)
    return path


@pytest.fixture(scope="session")
def paper(parts):
    return nf.train(parts / "train", preset="paper", backbone="resnet18", size=128, epochs=3)


@pytest.fixture(scope="session")
def spots(tmp_path_factory):
    """Three classes that any CNN tells apart: plain, with a dark square, with a bright one."""
    root = tmp_path_factory.mktemp("spots")
    for split, seeds in (("train", range(12)), ("test", range(50, 54))):
        for number, (name, grey) in enumerate({"ok": None, "dark": 0, "bright": 255}.items()):
            for seed in seeds:
                photo = fibres(1000 * number + seed, shape=(120, 200))[0]
                if grey is not None:
                    top, left = 25 + seed * 7 % 60, 10 + seed * 37 % 150
                    photo[top : top + 28, left : left + 28] = grey
                save(root / split / name / f"{seed}.png", photo)
    return root


@pytest.fixture(scope="session")
def cnn(spots):
    return nf.train(spots / "train", model="cnn", size=160)


@pytest.fixture(scope="session")
def defective():
    """A photo that no model trained on, and its mask."""
    return fibres(201, 1, SHAPE)


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the command, and returns what it prints."""

    def run(*arguments, status=0, stream=None):
        monkeypatch.setattr(sys, "argv", ["napari-fcdd", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return getattr(printed, stream or ("err" if status else "out"))

    return run
