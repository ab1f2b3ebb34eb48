import hashlib
import json
import socket
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import run_python, save

import napari_fcdd as nf
from napari_fcdd.header import Threshold
from napari_fcdd.models import file


@pytest.mark.parametrize("kind", ["fcdd", "paper", "cnn"])
def test_a_reloaded_model_is_the_same(kind, request, defective, tmp_path):
    model = request.getfixturevalue(kind).with_threshold(0.123)
    model.save(tmp_path / "m.fcdd")
    loaded = nf.load(tmp_path / "m.fcdd")
    assert loaded.header == model.header
    before, after = model.predict(defective[0]), loaded.predict(defective[0])
    assert (after.score, after.verdict, after.threshold) == (before.score, before.verdict, 0.123)
    np.testing.assert_array_equal(after.heatmap, before.heatmap)


def test_loading_needs_no_network_and_no_downloaded_weights(fcdd, fcdd_file, defective, tmp_path):
    script = """
import os, sys
os.environ["HF_HOME"] = os.environ["HF_HUB_CACHE"] = os.environ["TORCH_HOME"] = sys.argv[3]
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "pickle.find_class"):
        os._exit(9)
import napari_fcdd as nf
from napari_fcdd.header import Threshold
from napari_fcdd.models import file
load = nf.load
sys.addaudithook(refuse)
print(load(sys.argv[1]).predict(sys.argv[2]).score)
"""
    printed = run_python(script, fcdd_file, save(tmp_path / "a.png", defective[0]), tmp_path)
    assert float(printed) == pytest.approx(fcdd.predict(defective[0]).score, rel=1e-5)


def test_the_file_tells_nothing_of_the_makers_folders(fcdd_file, parts):
    with safetensors.safe_open(fcdd_file, "pt") as file:
        assert parts.name not in file.metadata()["napari-fcdd"]


def rewritten(source, target, **changes):
    with safetensors.safe_open(source, "pt") as file:
        header = json.loads(file.metadata()["napari-fcdd"]) | changes
    safetensors.torch.save_file(
        safetensors.torch.load_file(source), target, {"napari-fcdd": json.dumps(header)}
    )


def test_bad_files_are_named_with_their_cause(fcdd_file, tmp_path):
    (tmp_path / "cut").write_bytes(fcdd_file.read_bytes()[:-100])
    (tmp_path / "text").write_text("not a model")
    safetensors.torch.save_file({"weight": torch.ones(1)}, tmp_path / "bare")
    rewritten(fcdd_file, tmp_path / "newer", format=99, unheard_of=1)
    rewritten(fcdd_file, tmp_path / "damaged", threshold="high")
    for name, named in {"remote": "hf-hub:some/model", "convolutional": "resnet18"}.items():
        layout = {"kind": "fcdd", "backbone": "resnet18", "detail": ["layer2"]}
        rewritten(fcdd_file, tmp_path / name, layout=layout | {"transformer": [named, 9]})
        with pytest.raises(nf.InputError, match=f"{name}: its weights do not fit"):
            nf.load(tmp_path / name)
    causes = {"cut": "not a whole", "text": "not a whole", "bare": "bare weights", "newer": "newer"}
    for name, cause in (causes | {"damaged": "damaged", "absent": "no such file"}).items():
        with pytest.raises(nf.InputError, match=f"{name}: .*{cause}"):
            nf.load(tmp_path / name)


def test_a_full_disk_leaves_the_earlier_file_whole(fcdd, tmp_path, monkeypatch):
    def fill_up(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "m.fcdd").write_text("earlier")
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(nf.InputError, match=r"m\.fcdd: cannot be written \(No space"):
        fcdd.save(tmp_path / "m.fcdd")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    ("name", "score", "threshold"),
    [
        ("1-fcdd", 7.22926, 0.99007),
        ("1-cnn", 0.56429, 5.32747),
        ("2-fcdd", 5.49138, 1.09679),
        ("2-hog-lbp-svm", 0.770147, 0.517638),
        ("2-haralick-svm", 1.77482, 0.688821),
        ("2-bof-svm", 0.224265, 0.196272),
        ("2-cnn-forest", 1.38629, 0.580495),
        ("2-shallow-cnn", 0.740153, 4.79905),
        ("2-mlp", 0.367666, 4.19749),
        ("2-vae", 10.6676, 6.19813),
        ("2-unet", 0.0448649, 1.87866),
        ("3-accurate", 5.26203, 0.322751),
        ("4-fcdd", 8.34210, 0.539870),
        ("5-shallow-cnn", 0.62539, 4.99264),
        ("6-fcdd", 3.08559, 0.800686),
        ("7-fcdd", 3.86865, 0.800686),
    ],
)
def test_files_of_released_formats_still_open_and_score_as_they_did(name, score, threshold):
    """Made on synthetic images, with small backbones of random weights. Never remake them."""
    model = nf.load(Path(__file__).parent / f"pinned/format-{name}.fcdd")
    photo = (np.indices((96, 128)).prod(axis=0) % 251).astype(np.uint8)
    assert (model.predict(photo).score, model.threshold) == pytest.approx(
        (score, threshold), rel=1e-3
    )


@pytest.mark.parametrize(("format", "mean"), [(1, 1.85908), (2, 2.19668), (4, 1.32417)])
def test_files_of_released_formats_keep_their_maps(format, mean):
    model = nf.load(Path(__file__).parent / f"pinned/format-{format}-fcdd.fcdd")
    photo = (np.indices((96, 128)).prod(axis=0) % 251).astype(np.uint8)
    assert model.predict(photo).heatmap.mean() == pytest.approx(mean, rel=1e-3)


def test_a_released_model_keeps_the_bytes_that_a_batch_resumes_by():
    content = nf.load(Path(__file__).parent / "pinned/format-2-fcdd.fcdd").to_bytes()
    assert hashlib.sha256(content).hexdigest().startswith("19dfe7fc")  # as in release 0.2.1


@given(
    classes=st.lists(st.text(min_size=1), min_size=1, max_size=4, unique=True),
    threshold=st.floats(0, 1e30),
    corners=st.lists(st.tuples(st.floats(-1e6, 1e6), st.floats(-1e6, 1e6)), min_size=3, max_size=5),
    shape=st.lists(st.integers(0, 4), max_size=4),
)
def test_any_header_and_weights_come_back(
    fcdd, tmp_path_factory, classes, threshold, corners, shape
):
    fields = {
        "classes": tuple(classes),
        "good": classes[0],
        "threshold": Threshold(value=threshold),
    }
    header = fcdd.header.model_copy(update=fields | {"area": nf.Area(shape=(9, 9), keep=[corners])})
    weights = {classes[-1] + ".weight": torch.rand(shape)}
    (path := tmp_path_factory.getbasetemp() / "trip.fcdd").write_bytes(file.encode(header, weights))
    again, tensors = file.read(path)
    assert again == header
    torch.testing.assert_close(tensors, weights, rtol=0, atol=0)


def test_an_oversized_header_is_refused_unread(tmp_path):
    with (tmp_path / "m.fcdd").open("wb") as huge:
        huge.write((101_000_000).to_bytes(8, "little") + b"{")
        huge.truncate(102_000_000)
    with pytest.raises(nf.InputError, match=r"m\.fcdd: .*header too large"):
        nf.load(tmp_path / "m.fcdd")


def test_nothing_but_the_first_download_uses_the_network(cnn, spots, tmp_path, monkeypatch):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address))
    monkeypatch.setattr(socket.socket, "connect", lambda *address: attempts.append(address))
    model = nf.train(spots, model="cnn", size=160, epochs=1)
    nf.predict_files(model, spots / "test/ok", tmp_path, overlays=True)
    nf.write_report(nf.evaluate(model, spots), tmp_path / "r.html")
    assert attempts == []
    assert not any(
        "http" in page.read_text(encoding="utf-8").split("base64")[0]
        for page in tmp_path.glob("*.html")
    )
