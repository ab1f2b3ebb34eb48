import math
import shutil
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
import tifffile
import torch
from support import EPOCHS, SHAPE, distance_to, noise, peak, save, train_briefly

import napari_fcdd as nf
from napari_fcdd.data.images import read_image
from napari_fcdd.data.preprocessing import Preprocessing
from napari_fcdd.data.samples import Sample
from napari_fcdd.demo import fibres, write_fibres
from napari_fcdd.models.device import device
from napari_fcdd.models.encoder import Encoder
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.models.heads import MEMBERS, pseudo_huber
from napari_fcdd.training import items, paper_head
from napari_fcdd.training.cache import Cache
from napari_fcdd.training.judging import Judge
from napari_fcdd.training.losses import defect_loss, map_loss


def stored_bytes(cache):
    return sum(path.stat().st_size for path in cache.rglob("features/*"))


def test_the_map_and_the_loss_equal_hand_calculations():
    anomaly = pseudo_huber(torch.tensor([[[0.0, 0.75], [-2.4, 4 / 3]]]))
    torch.testing.assert_close(anomaly, torch.tensor([[[0, 0.25], [1.6, 2 / 3]]]))
    mean, ones = (0.25 + 1.6 + 2 / 3) / 4, torch.ones(1, 2, 2)
    mask = torch.tensor([[[0.0, 0], [1, 0]]])
    assert map_loss(anomaly, 0 * ones, ones) == pytest.approx(mean)
    assert map_loss(anomaly, ones, 0 * ones) == pytest.approx(-math.log(1 - math.exp(-mean)))
    assert map_loss(anomaly, mask, 1 - mask) == pytest.approx(
        mean - 0.4 - math.log(1 - math.exp(-0.4))
    )


def test_the_formulas_do_not_cancel_near_zero():
    assert pseudo_huber(torch.tensor(1e-4)) == pytest.approx(5e-9, rel=1e-4)
    assert defect_loss(torch.tensor(5e-9)) == pytest.approx(-math.log(5e-9), rel=1e-4)


def test_the_score_equals_a_hand_calculation(fcdd, defective):
    """The head, written out in NumPy for the hottest cell."""
    result = fcdd.predict(defective[0])
    row, column = peak(result.cells)
    image = fcdd.prepare(read_image(defective[0]))
    features = fcdd.network.features(image, (slice(row, row + 1), slice(column, column + 1)))
    w = {name: value.cpu().numpy() for name, value in fcdd.network.head.state_dict().items()}
    fine, coarse = features.detail.cpu().numpy(), features.context.cpu().numpy()
    detail = (fine.ravel() - w["detail_scale.mean"]) * w["detail_scale.scale"]
    context = 0
    for y, x in np.ndindex(coarse.shape[2:]):
        cell = (coarse[0, :, y, x] - w["context_scale.mean"]) * w["context_scale.scale"]
        distance = np.linalg.norm(
            cell @ w["novelty.whitening"] - w["novelty.prototypes"], axis=1
        ).min()
        novelty = (distance - w["novelty.spread"][0]) / w["novelty.spread"][1]
        share = (1 - abs(float(features.rows) - y)) * (1 - abs(float(features.columns) - x))
        context = context + share * np.append(0.75 * cell, novelty)
    hidden = np.maximum(
        np.einsum("i,imh->mh", np.append(detail, context), w["weight"]) + w["bias"], 0
    )
    logit = np.mean((hidden * w["out_weight"]).sum(axis=1) + w["out_bias"]) + context[-1] / 4
    assert result.score == pytest.approx(math.hypot(np.logaddexp(0, logit), 1) - 1, rel=1e-3)


def test_new_images_are_judged_right(drafted, parts):
    figures = nf.evaluate(drafted, parts / "test").metrics
    assert (figures["accuracy"], figures["peak_hit"]) == (1, 1)


@pytest.mark.parametrize("kept", [["good", "defective"], ["good"]], ids=["labels", "good alone"])
def test_it_learns_without_masks(parts, kept):
    model = nf.train({name: parts / "train" / name for name in kept}, epochs=EPOCHS)
    figures = nf.evaluate(model, parts / "test").metrics
    assert figures["auroc"] >= 0.9
    assert figures["peak_hit"] >= 0.75


def test_it_learns_from_one_good_colour_image_of_twelve_bits(tmp_path, defective):
    def tinted(photo):
        return photo[..., None] * np.array([16, 12, 8], np.uint16)

    (tmp_path / "good").mkdir()
    tifffile.imwrite(tmp_path / "good/a.tif", tinted(fibres(0, shape=(400, 300))[0]))
    model = nf.train(tmp_path, epochs=EPOCHS)
    assert model.header.levels == {"uint16": (0, 4095)}
    assert "1 good image(s) cannot show how good parts vary" in model.header.notes[0]
    assert model.header.calibration.excess == 0
    assert distance_to(defective[1], peak(model.predict(tinted(defective[0])).heatmap)) <= 8


def test_a_scan_that_fills_little_of_sixteen_bits_is_judged_as_well(tmp_path):
    def scan(seed, defects):
        photo, mask = fibres(seed, defects, SHAPE)
        return 30_000 + 4 * photo.astype(np.uint16), mask

    for seed in range(8):
        save(tmp_path / f"good/{seed}.png", scan(seed, 0)[0])
    model = train_briefly(tmp_path, 64)
    for seed in range(200, 204):
        pixels, mask = scan(seed, 1)
        result = model.predict(pixels)
        assert (result.verdict, model.predict(scan(seed, 0)[0]).verdict) == ("defect", "good")
        assert distance_to(mask, peak(result.heatmap)) <= 8
    pixels[100:105, 100:109] = 65_535
    assert sum(region.area for region in model.predict(pixels).regions) < pixels.size / 20


def test_a_bright_plain_photo_shows_its_defects_and_may_drift_in_exposure(tmp_path):
    def photo(seed, defects, gain=1):
        pixels, mask = fibres(seed, defects, SHAPE)
        return (gain * (190 + pixels / 5)).round().astype(np.uint8), mask

    for seed in range(8):
        save(tmp_path / f"good/{seed}.png", photo(seed, 0)[0])
    model = train_briefly(tmp_path, 48)
    assert model.header.levels == {"uint8": (127, 255)}
    for seed, gain in enumerate((1, 1, 0.85, 1.05), 200):
        pixels, mask = photo(seed, 1, gain)
        result, good = model.predict(pixels), model.predict(photo(seed, 0, gain)[0])
        assert (result.verdict, good.verdict) == ("defect", "good")
        assert distance_to(mask, peak(result.heatmap)) <= 8


def test_a_mix_of_masks_and_labels_is_used_and_noted(parts, tmp_path):
    shutil.copytree(parts / "train", tmp_path / "d")
    for mask in sorted((tmp_path / "d/masks").iterdir())[:5]:
        mask.unlink()
    model = train_briefly(tmp_path / "d")
    assert "5 defective image(s) have no mask" in model.header.notes[0]
    assert nf.evaluate(model, parts / "test").metrics["auroc"] == 1


def test_held_out_scores_do_not_flatter_a_head_that_memorises(tmp_path):
    """With random labels, training scores separate perfectly; held-out ones must not."""
    for seed in range(32):
        save(tmp_path / ("good", "bad")[seed % 2] / f"{seed}.png", noise((48, 48), seed))
    scores = train_briefly(tmp_path).header.calibration
    assert (len(scores.good), len(scores.defective), MEMBERS) == (16, 16, 4)
    assert 0.2 < np.mean(np.subtract.outer(scores.defective, scores.good) > 0) < 0.8


def test_a_second_training_fits_only_the_head_and_repeats_the_first(fcdd, parts, monkeypatch):
    before = sorted(parts.rglob("*"))
    monkeypatch.setattr(Encoder, "features", None)
    again = nf.train(parts / "train", epochs=EPOCHS)
    assert again.header.calibration == fcdd.header.calibration
    assert sorted(parts.rglob("*")) == before


def test_the_usual_cap_rises_for_a_large_training_until_the_next(tmp_path, monkeypatch):
    write_fibres(tmp_path / "parts", 6, (192, 256), defects=0)
    monkeypatch.setattr("napari_fcdd.training.cache._USUAL_CAP", 100_000)
    monkeypatch.setenv("NAPARI_FCDD_CACHE", str(tmp_path))
    monkeypatch.delenv("NAPARI_FCDD_CACHE_GB", raising=False)
    with mock.patch.object(Fcdd, "features", autospec=True, side_effect=Fcdd.features) as features:
        train_briefly(tmp_path / "parts/good", 1, epochs=1)
    assert features.call_count == 6 + 1
    Cache().record("a new stroke", bool, lambda: True)
    assert stored_bytes(tmp_path) > 1_500_000
    cache = Cache()
    cache.expect(0)
    cache.record("a small training", bool, lambda: True)
    assert stored_bytes(tmp_path) <= 100_000


def test_the_cache_keeps_its_cap_and_mends_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_FCDD_CACHE", str(tmp_path))
    monkeypatch.setenv("NAPARI_FCDD_CACHE_GB", "0.0001")
    computed = []

    def get(cache, key):
        return cache.get(key, lambda: computed.append(key) or {"x": torch.full((10_000,), key)})[
            "x"
        ]

    first = Cache()
    assert [get(first, key)[0] for key in (1.0, 2.0, 3.0, 1.0, 2.0, 3.0)] == [1, 2, 3, 1, 2, 3]
    assert computed == [1, 2, 3, 3]  # a job never evicts its own entries
    get(Cache(), 3.0)
    assert stored_bytes(tmp_path) < 100_000
    for path in tmp_path.rglob("features/*"):
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
    assert (get(Cache(), 3.0) == 3).all()


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("masks/synthetic_09.png", noise((5, 5)), "synthetic_09.png: the mask is 5×5"),
        ("masks/synthetic_01.png", noise(SHAPE), "marks a defect on the good image"),
        ("defective/copy.bmp", fibres(0, shape=SHAPE)[0], "is the same picture as"),
    ],
)
def test_faulty_data_is_refused_before_any_feature_is_computed(
    parts, tmp_path, name, pixels, message
):
    shutil.copytree(parts / "train", tmp_path / "d")
    save(tmp_path / "d" / name, pixels)
    stages = set()
    with pytest.raises(nf.InputError, match=message):
        nf.train(tmp_path / "d", progress=lambda step: stages.add(step.stage))
    assert "Computing features" not in stages


def test_a_first_download_says_so_and_its_failure_is_no_random_network(parts, monkeypatch):
    def offline(*_):
        raise OSError("no connection")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    stages = []
    with pytest.raises(nf.InputError, match=r"could not be downloaded .*--weights"):
        nf.train(parts / "train", progress=lambda step: stages.append(step.stage))
    assert stages[-1].startswith("Downloading")


def test_the_paper_preset_takes_its_threshold_from_the_training_scores(paper, parts):
    good, bad = (
        [paper.predict(path).score for path in (parts / "train" / name).iterdir()]
        for name in ("good", "defective")
    )
    apart = max(good) < min(bad)
    expected = (max(good) + min(bad)) / 2 if apart else (np.mean(good) + np.mean(bad)) / 2
    assert paper.threshold == pytest.approx(expected, rel=1e-2)
    assert not paper.header.calibration.held_out


def test_the_paper_preset_promises_a_rate_only_from_images_left_out(paper, parts, monkeypatch):
    with pytest.raises(nf.UsageError, match="Train it again"):
        paper.with_threshold("false-rejects")

    learnt, maps = set(), paper_head._maps

    def noting(head, batch):
        learnt.update(piece.item.sample.path for piece in batch if head.training)
        return maps(head, batch)

    monkeypatch.setattr(paper_head, "_maps", noting)
    settings = {"preset": "paper", "backbone": "resnet18", "size": 128, "epochs": 3}
    model = nf.train(parts / "train", rule="false-rejects", rate=34, **settings)
    unseen = [model.predict(path).score for path in {*parts.glob("train/good/*")} - learnt]
    assert len(unseen) == 2
    assert model.threshold == pytest.approx(max(unseen), rel=1e-2)
    assert model.with_threshold("misses", rate=5).header.threshold.rule == "misses"


def test_the_seed_alone_decides_the_model_and_the_callers_numbers_go_on(parts):
    thresholds = []
    for callers in (1, 2):
        torch.manual_seed(callers)
        expected = torch.rand(3, device=device())
        torch.manual_seed(callers)
        thresholds.append(train_briefly(parts / "train", 8, epochs=1).threshold)
        assert torch.equal(torch.rand(3, device=device()), expected)
    assert thresholds[0] == thresholds[1]


def test_a_full_cache_trains_the_same_model(tmp_path, monkeypatch, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)  # else a feature's last bit depends on who computes it
    write_fibres(tmp_path / "parts", 1, (96, 128), defects=1)
    monkeypatch.setenv("NAPARI_FCDD_CACHE", str(tmp_path / "cache"))
    weights = []
    for gigabytes in ("0", "1"):
        monkeypatch.setenv("NAPARI_FCDD_CACHE_GB", gigabytes)
        weights.append(train_briefly(tmp_path / "parts", 4, epochs=1).network.head.weight)
    assert torch.equal(*weights)


@pytest.mark.parametrize(("room", "decoded"), [(10**6, 3), (96 * 128, 5), (0, 6)])
def test_images_are_kept_decoded_while_there_is_room(tmp_path, monkeypatch, room, decoded):
    monkeypatch.setenv("NAPARI_FCDD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(items, "read_image", read := mock.Mock(wraps=read_image))
    photos = {tmp_path / f"{n}.png": noise((96, 128), n) for n in range(3)}
    examiner = items.Examiner(Cache(), room)
    facts = [examiner.facts(save(path, np.dstack([grey] * 3))) for path, grey in photos.items()]
    for (path, grey), known in zip(photos.items(), facts, strict=True):
        item = examiner.item(Sample(path, "good"), True, Preprocessing(), known)
        assert np.array_equal(item.prepare().pixels[..., 0], grey)
    assert read.call_count == decoded


def test_grey_saved_as_colour_trains_the_same_model(tmp_path, monkeypatch):
    thresholds = []
    for channels in (1, 3):
        monkeypatch.setenv("NAPARI_FCDD_CACHE", str(tmp_path / f"cache{channels}"))
        photo = np.dstack([fibres(0, shape=(96, 128))[0]] * channels).squeeze()
        save(tmp_path / str(channels) / "good/part.png", photo)
        thresholds.append(nf.train(tmp_path / str(channels), epochs=1).threshold)
    assert thresholds[0] == thresholds[1]


@pytest.mark.parametrize(
    ("shapes", "settings"),
    [([(8, 8), (8, 8), (9, 70)], {}), ([(40, 900), (64, 64)], {"preset": "paper", "size": 36})],
    ids=["tiny and mixed", "paper"],
)
@pytest.mark.parametrize("defects", [0, 1])
def test_very_little_data_still_gives_a_usable_model(tmp_path, shapes, settings, defects):
    for seed, shape in enumerate(shapes):
        save(tmp_path / ("bad" if seed < defects else "good") / f"{seed}.png", noise(shape, seed))
    model = nf.train(tmp_path, backbone="resnet18", epochs=2, **settings)
    result = model.predict(noise((30, 50)))
    assert np.isfinite([result.score, model.threshold, *model.header.display_range]).all()
    assert result.heatmap.shape == (30, 50)


@pytest.mark.parametrize("kind", ["fcdd", "paper"])
def test_cached_features_score_as_a_fresh_prediction_does(kind, request, parts):
    model, path = request.getfixturevalue(kind), min(parts.glob("test/defective/*"))
    assert Judge(model).result(path).score == pytest.approx(model.predict(path).score, rel=0.01)
