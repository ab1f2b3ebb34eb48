"""Drafts: against float32, and through each way of judging an image."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import SHAPE, distance_to, peak, save
from torch.nn import functional

import napari_fcdd as nf
from napari_fcdd.data.area import Area
from napari_fcdd.data.images import read_image
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.demo import fibres
from napari_fcdd.inspection.model import ready
from napari_fcdd.models import backbones, device, tiling
from napari_fcdd.models.confirming import confirmed
from napari_fcdd.models.encoder import Encoder
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.models.integers import Bytes, Convolution, Form
from napari_fcdd.training.judging import Judge

LARGE = 900, 1300


@pytest.fixture
def int8(monkeypatch):
    monkeypatch.delenv("NAPARI_FCDD_PRECISION")
    monkeypatch.setattr(device, "_has_bf16", lambda kind: False)
    if not device.uses_int8():
        pytest.skip("this processor has no AVX2 instructions")


@pytest.fixture(params=["int8", "bf16", "whatever this processor has"])
def drafting(request, monkeypatch):
    if device.device().type != "cpu":
        pytest.skip("a GPU judges without drafts")
    if request.param == "int8":
        request.getfixturevalue("int8")
    else:
        monkeypatch.setenv("NAPARI_FCDD_PRECISION", "bf16" if request.param == "bf16" else "")
    if not (device.uses_int8() or device.uses_bf16()):
        pytest.skip("this processor computes in float32 alone")


def exact(model, image):
    with device.in_float32():
        return model.predict(image)


def features(encoder, pixels, draft):
    image = Prepared.of(np.atleast_3d(pixels).astype(np.float32))
    return encoder.features(image, tiling.whole(encoder.shape(image.shape)), draft=draft)


def heat(logits):
    return (np.hypot(np.logaddexp(0, logits), 1) - 1).astype(np.float32)


@given(st.integers(0, 10**6), st.integers(9, 90), st.integers(9, 90), st.floats(0, 3))
def test_a_confirmed_map_has_the_true_peak(seed, height, width, spread):
    rng = np.random.default_rng(seed)
    logits = rng.normal(1, spread, (height, width))
    true, draft = heat(logits), heat(logits + rng.uniform(-0.3, 0.3, logits.shape))
    counted = rng.random(logits.shape) < 0.7
    cells = confirmed(draft, counted, true.__getitem__)
    assert cells[counted].max() == pytest.approx(true[counted].max(), abs=0.002)


def test_one_clear_peak_is_confirmed_alone_and_nothing_outside_the_area():
    logits, asked = np.full((60, 60), -4.0), []
    logits[10, 10], logits[40, 50] = 9, 3
    counted = np.arange(60)[:, None] > np.full(60, 20)
    confirmed(heat(logits + 0.1), counted, lambda w: asked.append(w) or heat(logits)[w])
    confirmed(heat(logits), np.zeros_like(counted), asked.append)
    assert asked == [(slice(36, 45), slice(46, 55))]


@pytest.mark.usefixtures("int8")
@pytest.mark.parametrize("gain", [1e-3, 0.3, 1, 700])
def test_an_integer_convolution_clips_nothing_whatever_ran_before(gain):
    torch.manual_seed(0)
    weight, form = torch.randn(16, 8, 3, 3), Form((1, 1), (1, 1))
    values = Bytes.of(gain * torch.rand(1, 20, 24, 8).permute(0, 3, 1, 2))
    fresh, used = Convolution(weight, None, form), Convolution(weight, None, form)
    used.rectified(Bytes(values.counts, 50), None)
    found = fresh.rectified(values, None)
    expected = functional.conv2d(values.floats(), weight, padding=1).relu()
    assert (found.floats() - expected).abs().max() < 0.03 * expected.max()
    assert torch.equal(used.rectified(values, None).counts, found.counts)


@pytest.mark.skipif(not device._has_int8(), reason="this processor has no AVX2 instructions")
@given(st.integers(0, 999), st.sampled_from([3, 4, 8, 64]), st.sampled_from([1, 3]))
def test_the_largest_weights_on_white_do_not_overflow(seed, channels, side):
    """Some filters have no two like weights on a pair of channels, and so get the widest range."""
    signs = torch.randint(-1, 2, (32, channels), generator=torch.Generator().manual_seed(seed))
    signs[:16, 1::2] = 0
    weight = signs[..., None, None].float().expand(-1, -1, side, side)
    white = Bytes.of(torch.ones(1, 20, 24, channels).permute(0, 3, 1, 2))
    found = Convolution(weight, None, Form((1, 1), (0, 0))).floats(white)
    torch.testing.assert_close(found, functional.conv2d(white.floats(), weight), atol=1e-3, rtol=0)


@pytest.mark.usefixtures("int8")
@pytest.mark.parametrize("colour", [False, True], ids=["grey", "colour"])
@pytest.mark.parametrize("stages", [["layer1", "layer2.0"], ["layer2", "layer3"]], ids=str)
def test_a_draft_is_close_up_to_the_borders(stages, colour):
    encoder = ready(Encoder(backbones.pretrained("resnet18"), stages))
    assert encoder.fits_bytes
    pixels = np.dstack([fibres(n, 1, (150, 203))[0] for n in range(1 + 2 * colour)]) / 255
    true, draft = (features(encoder, pixels, draft)[0] for draft in (False, True))
    error = (draft - true).square().mean(dim=0).sqrt() / true.std(dim=(1, 2)).mean()
    assert 0 < error.mean() < 0.15 and error.max() < 0.3


@pytest.mark.usefixtures("int8")
def test_a_network_with_other_layers_or_loud_channels_is_not_drafted():
    loud = backbones.pretrained("resnet18")
    block = loud.net.layer1[0]
    with torch.no_grad():  # the same function as before
        block.bn1.weight[:8] *= 100
        block.bn1.bias[:8] *= 100
        block.conv2.weight[:, :8] /= 100
    assert not ready(Encoder(loud, ["layer1", "layer2"])).fits_bytes
    assert not ready(Encoder(backbones.build("mobilenetv3_small_100"), ["blocks.1"])).fits_bytes


@pytest.mark.usefixtures("int8")
def test_what_eight_bits_cannot_hold_is_computed_in_floats(fcdd):
    photo = fibres(0, 0, (150, 200))[0] / 255
    for pixels in (0.3 + photo / 100, photo * 3, photo - 0.5, photo * 0):
        assert torch.equal(*(features(fcdd.network.detail, pixels, on) for on in (False, True)))


@pytest.mark.usefixtures("drafting")
@pytest.mark.parametrize("defects", [0, 3])
def test_a_large_image_gets_the_exact_score_in_every_way(fcdd, defects, tmp_path, monkeypatch):
    photo = fibres(7, defects, LARGE)[0]
    if device.uses_bf16() and not device._has_bf16("cpu"):  # emulated, and ten times as slow
        monkeypatch.setattr("napari_fcdd.models.cores._SMALL", 0)
        photo = fibres(7, defects, (300, 700))[0]
    # Midway between the classes: a lesser region right at the threshold may round either way.
    fcdd = fcdd.with_threshold("paper")
    expected, result = exact(fcdd, photo), fcdd.predict(photo)
    assert 0 < np.abs(result.cells - expected.cells).max() < 0.3 * max(expected.score, 1)
    assert len(result.regions) == len(expected.regions)
    scores = [result.score, Judge(fcdd).result(save(tmp_path / "a.png", photo)).score]
    monkeypatch.setattr(Fcdd, "block", 70)
    scores.append(fcdd.predict(photo).score)
    assert scores == pytest.approx([expected.score] * 3, abs=0.005)


@pytest.mark.usefixtures("int8")
def test_the_score_is_exact_inside_the_area_to_inspect(fcdd):
    photo = fibres(8, 4, LARGE)[0]
    top, left, bottom, right = exact(fcdd, photo).regions[0].box
    corners = np.array([(top, left), (top, right), (bottom, right), (bottom, left)], float)
    corners += 30 * np.sign(corners - corners.mean(axis=0))
    area = Area(shape=LARGE, leave_out=(corners.tolist(),))
    model = nf.Model(fcdd.header.model_copy(update={"area": area}), fcdd.network)
    assert exact(model, photo).score < exact(fcdd, photo).score
    assert model.predict(photo).score == pytest.approx(exact(model, photo).score, rel=1e-4)


@pytest.mark.parametrize("kind", ["fcdd", "paper", "cnn", "cnn-svm"])
def test_bfloat16_never_changes_a_small_image_s_score(kind, spots, request, monkeypatch):
    if kind == "cnn-svm":
        model = nf.train(spots / "train", model=kind, size=64)
    else:
        model = request.getfixturevalue(kind)
    photo = fibres(9, 1, (120, 200))[0]
    expected = model.predict(photo).score
    monkeypatch.setenv("NAPARI_FCDD_PRECISION", "bf16")
    assert model.predict(photo).score == expected


def test_a_small_image_s_context_is_drafted_closely_and_never_in_integers(fcdd, monkeypatch):
    network, image = fcdd.network, fcdd.prepare(read_image(fibres(9, 1, (120, 200))[0]))
    errors = {}
    for precision in ("float32", "bf16", ""):
        monkeypatch.setenv("NAPARI_FCDD_PRECISION", precision)
        whole = tiling.whole(network.detail.shape(image.shape))
        true, draft = (
            network.features(image, whole, draft=on).context[:, : network.context.channels]
            for on in (False, True)
        )
        errors[precision] = (draft - true).std() / true.std()
    assert errors["float32"] == 0 < errors["bf16"] < 0.02 and errors[""] < 0.02


def test_a_model_that_learnt_from_drafts_works_in_floats(drafted, defective):
    result, good = exact(drafted, defective[0]), exact(drafted, fibres(300, 0, SHAPE)[0])
    assert (result.verdict, good.verdict) == ("defect", "good")
    assert distance_to(defective[1], peak(result.heatmap)) < 12
