import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import SVC, OneClassSVM
from support import noise, save

import napari_fcdd as nf
from napari_fcdd.kinds import KINDS
from napari_fcdd.models.baselines.deciders import SHARPNESS, Forest, Svm
from napari_fcdd.progress import silent
from napari_fcdd.training.baselines import deciders

BASELINES = list(KINDS)[2:]
PATCH = np.s_[12:32, 20:40]


def photo(seed, defective):
    """Gentle stripes of varied pitch and grain; a defect is a patch of coarse, dark speckle."""
    stripes = 150 + 10 * np.sin(np.arange(64) / (2 + seed % 3) + seed)
    pixels = (stripes + noise((64, 64), seed) // (12 + 8 * (seed % 5))).astype(np.uint8)
    if defective:
        pixels[PATCH] = (noise((10, 10), seed) // 3).repeat(2, 0).repeat(2, 1)
    return pixels


@pytest.fixture(scope="module")
def plates(tmp_path_factory):
    root, mask = tmp_path_factory.mktemp("plates"), np.zeros((64, 64), bool)
    mask[PATCH] = True
    for seed in range(38):
        split, bad = "train" if seed < 30 else "test", seed % 2
        save(root / split / ("good", "bad")[bad] / f"{seed}.png", photo(seed, bad))
        if bad:
            save(root / "masks" / f"{seed}.png", mask)
    return root


@pytest.mark.parametrize("kind", BASELINES)
def test_each_kind_trains_reloads_evaluates_and_is_occluded(kind, plates, tmp_path):
    model = nf.train(plates, model=kind, size=32, epochs=4)
    model.save(tmp_path / "m.fcdd")
    again, probe = nf.load(tmp_path / "m.fcdd"), photo(99, True)
    result = again.predict(probe)
    assert result.score == model.predict(probe).score
    figures = nf.evaluate(again, plates).metrics
    assert (figures["auroc"], figures["accuracy"] >= 0.75) == (1, True)
    assert figures.get("peak_hit") == (1 if KINDS[kind].has_map else None)
    assert (result.reconstruction is not None) == (kind in ("cae", "vae"))
    heat = nf.explain(again, probe, "occlusion", window=16, stride=8).heatmap
    assert heat[PATCH].mean() > heat[48:].mean()


def test_cnn_svm_learns_from_good_images_alone(plates):
    model = nf.train(plates / "train/good", model="cnn-svm", size=32)
    assert nf.evaluate(model, plates).metrics["auroc"] == 1


@pytest.mark.parametrize("count", [1, 3])
def test_the_stored_svm_equals_scikit_learns(count, monkeypatch):
    monkeypatch.setattr(deciders, "_SVM_SETTINGS", [(0.5, 10.0)])
    rng, svm = np.random.default_rng(0), Svm()
    points, new = rng.random((2, 60, 5), np.float32)
    classes = (count * points[:, 0]).astype(int)
    deciders.fit_decider(svm, points, classes, 0, silent)
    found = svm(torch.from_numpy(new)).numpy()
    if count == 1:
        machine = OneClassSVM(gamma=0.5, nu=0.3).fit(points)
        expected = np.log1p((machine.offset_ / machine.score_samples(new)) ** SHARPNESS)
    else:
        machine = SVC(gamma=0.5, C=10, class_weight="balanced").fit(points, classes == 0)
        expected = SHARPNESS * machine.decision_function(new)
    np.testing.assert_allclose(found[:, 0], expected, atol=0.02)


def test_the_stored_forest_equals_scikit_learns(monkeypatch):
    monkeypatch.setattr(deciders, "_TREES", 10)
    points, new = np.random.default_rng(0).random((2, 60, 5), np.float32)
    classes, forest = (3 * points[:, 0]).astype(int), Forest()
    deciders.fit_decider(forest, points, classes, 7, silent)
    expected = RandomForestClassifier(10, class_weight="balanced", random_state=7).fit(
        points, classes
    )
    found = forest(torch.from_numpy(new)).exp() - 0.05
    np.testing.assert_allclose(found, expected.predict_proba(new), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "unet"}, "needs masks"),
        ({"model": "hsc"}, "defective images"),
        ({"model": "hog-svm"}, "two classes"),
        ({"model": "hog-svm", "backbone": "vgg16"}, "means nothing"),
        ({"model": "cae", "preset": "paper"}, "fcdd and cnn"),
    ],
)
def test_what_a_kind_lacks_is_named(plates, settings, message):
    with pytest.raises(nf.UsageError, match=message):
        nf.train(plates / "train/good", **settings)


def test_depth_and_width_are_the_users(plates):
    network = nf.train(plates, model="shallow-cnn", size=32, epochs=1, depth=2, width=5).network
    kernels = [
        layer.weight.shape[:2] for layer in network.modules() if isinstance(layer, torch.nn.Conv2d)
    ]
    assert kernels == [(5, 3), (10, 5)]
