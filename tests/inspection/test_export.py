from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from support import SHAPE, with_header

import napari_fcdd as nf
from napari_fcdd.data.polygons import box_corners
from napari_fcdd.data.template import Template
from napari_fcdd.demo import fibres
from napari_fcdd.inspection.standalone import Standalone


@pytest.mark.parametrize("kind", ["drafted", "paper", "cnn"])
def test_onnxruntime_alone_judges_alike_at_any_size(kind, request, tmp_path, monkeypatch):
    area = nf.Area(shape=SHAPE, leave_out=[box_corners(-1, -1, 300, 50)])
    model = with_header(request.getfixturevalue(kind), area=area)
    monkeypatch.delenv("NAPARI_FCDD_PRECISION")
    nf.export(model, tmp_path / "m.onnx")
    assert nf.__path__[0].encode() not in (tmp_path / "m.onnx").read_bytes()
    runtime = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    photos = [
        fibres(seed, seed % 2, s)[0][..., None]
        for seed, s in enumerate([SHAPE, SHAPE, (120, 200), (1100, 333)], 60)
    ]
    for photo in [*photos, photos[1].repeat(3, 2), photos[0] // 5, photos[0][:8, :8]]:
        names = [output.name for output in runtime.get_outputs()]
        found, own = (
            dict(zip(names, runtime.run(None, {"image": photo}), strict=True)),
            model.predict(photo),
        )
        assert found["score"] == pytest.approx(own.score, abs=0.005 * model.threshold, rel=1e-3)
        assert (found["good"], found["familiar"]) == (own.verdict == "good", own.problem is None)
        if kind == "cnn":
            np.testing.assert_allclose(
                found["probabilities"], list(own.probabilities.values()), atol=2e-3
            )
        else:
            np.testing.assert_allclose(found["heatmap"], own.heatmap, atol=5e-3)


def test_narrowed_levels_saturate_in_onnx_too(cnn, tmp_path):
    model = with_header(cnn, levels={"uint16": (28_672, 32_768)}, bounded=True)
    nf.export(model, tmp_path / "m.onnx")
    scan = 29_000 + 12 * fibres(60, 0, (120, 200))[0][..., None].astype(np.uint16)
    scan[40:60, 40:60] = 65_535
    (score,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["score"], {"image": scan})
    assert score == pytest.approx(model.predict(scan).score, rel=5e-3, abs=1e-4)


def test_what_would_judge_differently_is_refused(fcdd, tmp_path):
    cropping = replace(fcdd, template=Template(np.eye(9, dtype=np.float32)))
    two_types = with_header(fcdd, levels={"uint8": (0, 255), "uint16": (0, 4095)})
    for model, cause in ((cropping, "crop"), (two_types, "number type")):
        with pytest.raises(nf.UsageError, match=cause):
            nf.export(model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_graph_that_draws_another_map_is_not_written(paper, tmp_path, monkeypatch):
    render = Standalone._render
    monkeypatch.setattr(Standalone, "_render", lambda *arguments: render(*arguments) + 1)
    with pytest.raises(nf.UsageError, match="another map"):
        nf.export(paper, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
