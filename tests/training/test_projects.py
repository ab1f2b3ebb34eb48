import numpy as np
import pytest
from support import SHAPE, distance_to, peak, save, train_briefly

import napari_fcdd as nf
from napari_fcdd.data.polygons import box_corners
from napari_fcdd.demo import fibres
from napari_fcdd.training.cell_head import CellTrainer
from napari_fcdd.training.judging import Judge


def test_added_strokes_update_the_head_and_withdrawn_ones_start_afresh(
    parts, tmp_path, monkeypatch
):
    fits, fit = [], CellTrainer.fit
    monkeypatch.setattr(CellTrainer, "fit", lambda *arguments: fits.append(fit(*arguments)))
    memory, probe = nf.Memory(), fibres(201, 1, SHAPE)[0]

    def train():
        project.flush()
        return train_briefly(project.folder, 8, memory=memory, epochs=2)

    with nf.Project.create(tmp_path / "p") as project:
        project.add(parts)
        first = train()
        before = first.predict(probe).score
        entry = next(e for e in project.images if e.painted and e.split == "train")
        strokes = project.strokes(entry, SHAPE)
        strokes[100:110, 100:110] = strokes.max()
        project.paint(entry, strokes)
        assert train().predict(probe).score != before == first.predict(probe).score
        assert len(fits) == 1
        project.change([entry], split="test")
        last = train()
        assert (len(fits), len(last.header.fingerprints)) == (2, 15)
    assert nf.evaluate(last, project.folder).metrics["images"] == 9


def test_the_first_small_image_starts_the_training_afresh(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_fcdd.models.fcdd._PATCH_SIDE", 100)
    monkeypatch.setattr("napari_fcdd.training.survey._TINY_SIDE", 0)
    data, memory = tmp_path, nf.Memory()
    for seed in range(6):
        defects = int(seed > 3)
        save(
            data / ("good", "defective")[defects] / f"{seed}.png",
            fibres(seed, defects, (100, 120))[0],
        )
    assert not train_briefly(data, 4, memory=memory, epochs=1).header.layout.repeats_edges
    save(data / "defective/crop.png", fibres(77, 1, (80, 90))[0])
    assert train_briefly(data, 4, memory=memory, epochs=1).header.layout.repeats_edges


def test_one_micrograph_with_sound_areas_outlined_is_enough(tmp_path):
    shape = (420, 640)
    photo, mask = fibres(31, 1, shape)
    photo[380:, 440:], photo[395:405, 460:620] = 0, 255  # a burnt-in scale bar
    strokes = np.zeros(shape, np.uint8)
    column = np.argwhere(mask)[:, 1].mean()
    strokes[:370, np.abs(np.arange(640) - column) > 130] = 1
    with nf.Project.create(tmp_path / "p") as project:
        project.paint(project.add([save(tmp_path / "in/section.png", photo)])[0], strokes)
        area = nf.Area(shape=shape, leave_out=[box_corners(350, 410, 430, 650)])
        project.configure(area=area, pixel_size=0.5)
    nf.train(tmp_path / "p", epochs=12).save(tmp_path / "m.fcdd")
    result = nf.load(tmp_path / "m.fcdd").predict(photo)
    assert distance_to(mask, peak(result.heatmap)) < 12
    assert (result.verdict, result.heatmap[360:, 420:].max()) == ("defect", 0)
    assert result.regions[0].area_um2 == result.regions[0].area / 4


def test_a_cnn_never_sees_what_is_left_out(spots, tmp_path):
    with nf.Project.create(tmp_path / "p") as project:
        project.add(spots / "train")
        project.configure(area=nf.Area(shape=(120, 200), leave_out=[box_corners(-1, -1, 20, 90)]))
    model = nf.train(tmp_path / "p", model="cnn", size=64, epochs=1, augment=False)
    photo = fibres(5, shape=(120, 200))[0]
    marked = photo.copy()
    marked[:12, :70] = 255
    assert model.predict(marked).score == model.predict(photo).score


def test_review_scores_are_held_out_or_equal_a_prediction(fcdd, parts, tmp_path):
    judge, new = Judge(fcdd), parts / "test/defective/synthetic_104.png"
    assert judge.score(new).value == pytest.approx(fcdd.predict(new).score, rel=2e-3)
    seen = [judge.score(path) for path in (parts / "train/good").iterdir()]
    assert sorted(score.value for score in seen) == sorted(fcdd.header.calibration.good)
    assert all(score.held_out for score in seen)
    assert judge.score(tmp_path / "gone.png").problem == "error"


def test_an_edited_image_is_not_served_stale_features(fcdd, defective, tmp_path):
    path = save(tmp_path / "a.bmp", fibres(300, shape=SHAPE)[0])
    assert Judge(fcdd).result(path).verdict == "good"
    assert Judge(fcdd).result(save(path, defective[0])).verdict == "defect"
