import numpy as np
import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.data import camera
from support import distance_to, peak, train_briefly

import napari_fcdd as nf
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.header import FcddLayout
from napari_fcdd.inspection.model import ready
from napari_fcdd.models import tiling, transformer
from napari_fcdd.models.backbones import from_hub
from napari_fcdd.models.fcdd import with_transformer
from napari_fcdd.progress import silent


@pytest.fixture(scope="module")
def accurate(parts):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("napari_fcdd.training.practice._MOST_VARIED", 2)  # the transformer is slow
        return train_briefly(parts / "train", 8, preset="accurate")


def test_the_context_equals_timms_transformer():
    backbone = transformer.pretrained(transformer.DINO, 9, silent)
    encoder = transformer.TransformerEncoder(backbone, [transformer.STAGE])
    whole = timm.create_model(transformer.DINO, dynamic_img_size=True).eval()
    whole.load_state_dict(from_hub(transformer.DINO, silent).state_dict())
    pixels = torch.rand(1, 3, 98, 154, generator=torch.Generator().manual_seed(0))
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (backbone.mean, backbone.std))
    with torch.no_grad():
        _, (expected,) = whole.forward_intermediates((pixels - mean) / std, [8], norm=True)
    torch.testing.assert_close(encoder(pixels), expected, atol=2e-3, rtol=0)
    assert (encoder.grid.stride, encoder.grid.offset, encoder.exact) == (14, 6.5, False)


@settings(max_examples=10)
@given(st.integers(1, 500), st.integers(1, 500), st.integers(1, 3), st.data())
def test_any_part_of_the_context_equals_that_part_of_the_whole(height, width, reduction, data):
    """From only the pixels that it says it needs, as a cluster's worker gets them."""
    torch.manual_seed(0)
    backbone = transformer.build("test_vit", 1)
    encoder = ready(transformer.TransformerEncoder(backbone, [transformer.STAGE], reduction))
    encoder.tile = 6
    pixels = np.random.default_rng(0).random((height, width, 1), np.float32)
    shape = encoder.shape((height, width))
    starts = [data.draw(st.integers(0, count - 1)) for count in shape]
    part = tuple(slice(a, min(a + 3, count)) for a, count in zip(starts, shape, strict=True))
    needed, given_alone = encoder.needs((height, width), part), np.full_like(pixels, np.nan)
    given_alone[needed] = pixels[needed]
    torch.testing.assert_close(
        encoder.features(Prepared.of(given_alone), part),
        encoder.features(Prepared.of(pixels), tiling.whole(shape))[..., *part],
    )


@pytest.mark.parametrize(
    ("sizes", "reduction"),
    [
        ([(640, 640)], 1),
        ([(900, 900)], 2),
        ([(9, 9), (9, 9), (9000, 9000)], 1),
        ([(9000, 9000)], 4),
    ],
)
def test_the_usual_image_decides_how_far_the_context_is_shrunk(sizes, reduction):
    layout = with_transformer(FcddLayout(backbone="", detail=(), surround=5), sizes)
    assert (layout.reduction, layout.surround) == (reduction, 5 if reduction > 1 else 0)
    assert with_transformer(layout, sizes) == layout  # else every retraining would start afresh


def test_new_images_are_judged_right_also_after_saving(accurate, parts, defective, tmp_path):
    figures = nf.evaluate(accurate, parts / "test").metrics
    assert (figures["accuracy"], figures["peak_hit"]) == (1, 1)
    accurate.save(tmp_path / "m.fcdd")
    again = nf.load(tmp_path / "m.fcdd")
    assert again.header.title == "accurate FCDD resnet18"
    before, after = (model.predict(defective[0]).heatmap for model in (accurate, again))
    np.testing.assert_array_equal(after, before)


def test_another_scene_is_never_passed(accurate):
    assert "none of the training images" in accurate.with_threshold(1e9).predict(camera()).reason


def test_it_can_be_looked_into(accurate, defective):
    photo, mask = defective
    cams = {cam.stage: cam for cam in nf.explain_stages(accurate, photo, "hirescam")}
    assert cams["context blocks"].cells.shape == (15, 20)  # 203×277 px in patches of 14
    assert distance_to(mask, peak(cams["context blocks"].heatmap)) <= 14
    assert nf.activations(accurate, photo, "context patches").values.shape == (384, 15, 20)
    covered = nf.explain(accurate, photo, "occlusion", window=100, stride=100)
    assert distance_to(mask, peak(covered.heatmap)) <= 100


def test_what_it_cannot_do_is_refused(accurate, parts, tmp_path):
    with pytest.raises(nf.UsageError, match="accurate preset"):
        nf.export(accurate, tmp_path / "m.onnx")
    with pytest.raises(nf.UsageError, match="accurate is for fcdd"):
        nf.train(parts / "train", model="cnn", preset="accurate")
