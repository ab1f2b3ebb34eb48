import numpy as np
import pytest
import timm
import torch
from support import noise, save

import napari_fcdd as nf
from napari_fcdd.demo import fibres
from napari_fcdd.training import cross_validation


def test_three_classes_are_named(cnn, spots):
    assert cnn.classes == ("ok", "bright", "dark")
    verdicts = [cnn.predict(spots / "test" / name / "50.png").verdict for name in cnn.classes]
    assert verdicts == ["good", "bright", "dark"]
    assert nf.evaluate(cnn, spots / "test").metrics["balanced_accuracy"] >= 0.9


def test_the_score_is_minus_log_of_the_chance_of_good(cnn, spots):
    result = cnn.predict(spots / "test/dark/51.png")
    assert sum(result.probabilities.values()) == pytest.approx(1)
    assert result.score == pytest.approx(-np.log(result.probabilities["ok"]))


def test_without_a_good_class_nothing_is_called_good(spots):
    model = nf.train(
        {name: spots / "train" / name for name in ("dark", "bright")}, model="cnn", size=160
    )
    assert model.threshold is None
    assert model.predict(spots / "test/dark/50.png").verdict == "dark"


def test_a_rare_class_is_not_ignored(tmp_path):
    for seed in range(44):
        photo = noise((64, 64), seed) // 2
        photo[20:40, 20:40] += np.uint8(100 * (seed < 4))
        save(tmp_path / ("rare" if seed < 4 else "good") / f"{seed}.png", photo)
    model = nf.train(tmp_path, model="cnn", size=64)
    photo = noise((64, 64), 99) // 2
    photo[20:40, 20:40] += 100
    assert model.predict(photo).probabilities["rare"] > 0.5


def test_mirroring_is_dropped_where_it_changes_the_class(tmp_path):
    def part(seed, left):
        photo = noise((64, 64), seed) // 4
        photo[np.triu(np.ones((64, 64), bool))] += 150
        return photo if left else photo[:, ::-1]

    for seed in range(20):
        save(tmp_path / ("right", "left")[seed % 2] / f"{seed}.png", part(seed, seed % 2))
    model = nf.train(tmp_path, model="cnn", size=64)
    assert all(
        model.predict(part(seed, True)).probabilities["left"] > 0.9 for seed in range(50, 54)
    )


def test_regression_predicts_in_the_tables_units(tmp_path):
    lines = ["image,width"]
    for seed in range(50):
        photo, width = noise((64, 64), seed) // 4, 4 + seed * 7 % 40
        photo[:, 8 : 8 + width] += 150
        save(tmp_path / ("train" if seed < 40 else "test") / f"{seed}.png", photo)
        lines.append(f"{seed}.png,{1000 + 10 * width}")
    (tmp_path / "t.csv").write_text("\n".join(lines))
    model = nf.train(tmp_path / "train", targets=tmp_path / "t.csv", size=64)
    assert nf.evaluate(model, tmp_path / "test", targets=tmp_path / "t.csv").metrics["r2"] > 0.8
    assert model.predict(tmp_path / "test/45.png").verdict == "measured"
    assert nf.explain(model, tmp_path / "test/45.png", "occlusion").target == "value"


def test_fine_tuning_changes_the_backbone_and_a_stop_keeps_the_best(spots):
    settings = {"model": "cnn", "size": 64, "epochs": 3, "augment": False, "preset": "paper"}
    frozen = nf.train(spots / "train", backbone="resnet18", **settings)

    def stop(step):
        if step.stage == "Fine-tuning" and step.done == step.total:
            assert step.stoppable
            raise KeyboardInterrupt

    tuned = nf.train(
        spots / "train", backbone="resnet18", fine_tune=True, progress=stop, **settings
    )
    assert tuned.header.stopped
    accuracies = [
        nf.evaluate(model, spots / "test").metrics["accuracy"] for model in (frozen, tuned)
    ]
    assert accuracies[1] >= accuracies[0] - 0.1
    assert not any(parameter.requires_grad for parameter in tuned.network.parameters())


def test_fine_tuning_is_kept_where_it_validates_better(spots):
    settings = {"model": "cnn", "size": 64, "epochs": 2, "learning_rate": 1e-5}
    frozen, tuned = (nf.train(spots / "train", fine_tune=on, **settings) for on in (False, True))
    assert not torch.equal(*(next(model.network.trunk.parameters()) for model in (frozen, tuned)))


def test_weights_come_from_a_file_when_named(spots, tmp_path):
    net = timm.create_model("resnet10t")
    torch.save(net.state_dict(), tmp_path / "w.pt")
    model = nf.train(
        spots / "train", model="cnn", size=64, backbone="resnet10t", weights=tmp_path / "w.pt"
    )
    assert torch.equal(next(model.network.trunk.parameters()).cpu(), next(net.parameters()))


def test_cross_validation_keeps_a_parts_images_together(tmp_path, monkeypatch):
    for seed in range(16):
        photo = fibres(seed, shape=(64, 64))[0]
        photo[20:44, 20:44] *= seed < 8
        save(
            tmp_path / ("good" if seed < 8 else "bad") / f"part{seed // 2}_view{seed % 2}.png",
            photo,
        )
    trained = []

    def spy(dataset, **settings):
        trained.append([sample.path.stem[:5] for sample in dataset.samples])
        return nf.train(dataset, **settings)

    monkeypatch.setattr(cross_validation, "train", spy)
    evaluation = nf.cross_validate(tmp_path, folds=2, group=r"(part\d+)", model="cnn", size=64)
    assert not set(trained[0]) & set(trained[1])
    assert (evaluation.metrics["images"], evaluation.metrics["auroc"]) == (16, 1)
