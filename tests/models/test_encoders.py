import functools
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from napari_fcdd import UsageError
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.inspection.model import ready
from napari_fcdd.models import backbones, fast_convolution, tiling
from napari_fcdd.models.encoder import Encoder
from napari_fcdd.models.fcdd import Fcdd, for_patches, plan_fcdd
from napari_fcdd.models.trunk import Trunk
from napari_fcdd.recipe import BACKBONES

LISTED = [*BACKBONES.values(), "convnext_atto", "tf_efficientnet_lite0", "torchvision/resnet18"]


@functools.lru_cache(maxsize=2)
def network(name, paper=False):
    torch.manual_seed(0)
    backbone = backbones.build(name)
    return ready(Fcdd(plan_fcdd(backbone, paper=paper), backbone))


def picture(height, width):
    return Prepared.of(np.random.default_rng(0).random((height, width, 1), np.float32))


@pytest.mark.parametrize("name", LISTED)
def test_geometry_matches_the_networks_real_response(name):
    """A NaN in one row of pixels spoils exactly the cells whose derived field holds that row."""
    backbone = backbones.build(name)
    layout = plan_fcdd(backbone, paper=False)
    trunk = Trunk(backbone, layout.detail, fold=True)
    for layer in trunk.modules():
        if isinstance(
            layer, fast_convolution.WideConv2d
        ):  # it would spread the NaN over its own tile
            layer.__class__ = nn.Conv2d
        if isinstance(layer, nn.Conv2d):  # and so would a gate, over the whole image
            layer.register_forward_pre_hook(
                lambda _, x: x[0].nan_to_num() if x[0].shape[2] == 1 else None
            )
    for row in range(160, 168):
        pixels = torch.rand(1, 3, 320, 48)
        pixels[..., row, :] = torch.nan
        for stage, output in trunk(pixels).items():
            field = trunk.outputs[stage].field
            starts = torch.arange(output.shape[2]) * field.stride
            derived = (starts + field.first <= row) & (row <= starts + field.last)
            assert output[0].isnan().any(dim=2).any(dim=0).tolist() == derived.tolist()


def test_the_papers_network():
    paper = network("vgg19", paper=True)
    layers = [
        m
        for m in paper.modules()
        if isinstance(m, nn.Conv2d | nn.ReLU | nn.MaxPool2d | nn.BatchNorm2d)
    ]
    spelt = "".join(type(m).__name__.removeprefix("Wide")[0] for m in layers)
    assert spelt == "CRCRM" * 2 + "CR" * 4 + "M" + "CR" * 4 + "CBR" * 2 + "C"
    assert len(spelt) + 2 == 36  # with the input and the pseudo-Huber layer
    shapes = [tuple(m.weight.shape) for m in paper.head.modules() if isinstance(m, nn.Conv2d)]
    assert shapes == [(512, 512, 3, 3), (512, 512, 3, 3), (1, 512, 1, 1)]
    reading = paper.read(picture(224, 224))
    assert reading.cells.shape == (28, 28)
    assert reading.outputs[0] == pytest.approx(reading.cells.mean())
    assert (paper.field.size, paper.grid.stride, paper.grid.offset) == (148, 8, 3.5)


def test_the_folded_encoder_equals_timms_network():
    backbone = backbones.pretrained("resnet18")
    pixels = torch.rand(1, 3, 240, 256)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (backbone.mean, backbone.std))
    with torch.no_grad():
        expected = backbone.net.forward_intermediates((pixels - mean) / std, indices=[3])[1][0]
    encoder = Encoder(backbone, ["layer3"])
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in encoder.modules())
    torch.testing.assert_close(encoder(pixels), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("channels", [1, 3])
def test_the_context_of_a_patch_equals_timms_network_with_repeated_edges(channels):
    backbone = backbones.pretrained("resnet18")
    layout = for_patches(plan_fcdd(backbone, paper=False), [(900, 900), (256, 4000), (900, 900)])
    trunk = Fcdd(layout, backbone).context.trunk
    for layer in backbone.net.modules():
        layer.padding_mode = "replicate"
    pixels = torch.rand(1, channels, 240, 256)
    with torch.no_grad():
        _, (expected,) = backbone.net.forward_intermediates(trunk.normalise(pixels), indices=[3])
    torch.testing.assert_close(trunk(pixels)["layer3"], expected, atol=1e-3, rtol=1e-3)
    assert not for_patches(layout, [(512, 512)]).repeats_edges


@pytest.mark.parametrize(
    "name", ["resnet18", "torchvision/googlenet", "inception_v3", "tf_efficientnet_lite0"]
)
@settings(max_examples=3)
@given(st.integers(1, 420), st.integers(1, 420), st.integers(14, 30))
def test_tiles_equal_one_pass(name, height, width, tile):
    image = picture(height + 1, 421 - width)
    # Inception's context sees too far to be tiled exactly.
    for encoder in (network(name).detail, network(name).context)[: 2 - (name == "inception_v3")]:
        assert encoder.exact
        window = tiling.whole(encoder.shape(image.shape))
        whole = encoder(encoder.read(image, *(slice(0, encoder.padded(n)) for n in image.shape)))
        encoder.tile = tile // encoder.reduction
        scale = float(whole.abs().max())
        torch.testing.assert_close(
            encoder.features(image, window), whole[..., *window], atol=1e-4 * scale, rtol=0
        )


def test_a_backbone_that_sees_the_whole_image_leaves_no_seam():
    backbone = backbones.pretrained("mobilenetv3")
    encoder = ready(Encoder(backbone, [backbone.stages()[8]]))
    assert not encoder.exact
    # Along a ramp, every tile's gates differ.
    ramp = Prepared.of(
        np.tile(np.linspace(0, 1, 1600, dtype=np.float32)[None, :, None], (64, 1, 1))
    )
    window = tiling.whole(encoder.shape(ramp.shape))
    encoder.tile = 50
    features = encoder.features(ramp, window)
    steps = features[0, :, 4].diff().norm(dim=0)
    assert all(
        steps[join - 1] < 1.5 * steps[join - 6 : join + 5].median() for join in (50, 100, 150)
    )
    part = (window[0], slice(45, 120))
    torch.testing.assert_close(encoder.features(ramp, part), features[..., *part])


@given(st.integers(1, 20), st.integers(3, 20), st.integers(0, 1))
def test_winograd_equals_convolution_and_its_gradients(height, width, padding):
    torch.manual_seed(0)
    values = torch.randn(2, 5, height + 2, width, requires_grad=True)
    weight, bias = torch.randn(7, 5, 3, 3, requires_grad=True), torch.randn(7)
    ours = fast_convolution.convolve(
        values, fast_convolution.transform_kernel(weight), bias, padding
    )
    theirs = nn.functional.conv2d(values, weight, bias, padding=padding)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
    push = torch.randn_like(theirs)
    gradients = (torch.autograd.grad(out, [values, weight], push) for out in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=5e-3, rtol=0)


@pytest.mark.parametrize(
    "name", ["no-such-net", "vit_tiny_patch16_224", "hf-hub:timm/resnet18.a1_in1k"]
)
def test_unusable_backbones_are_refused(name):
    with pytest.raises(UsageError, match=r"[Bb]ackbone"):
        backbones.build(name)


@settings(max_examples=40)
@given(
    kernel=st.integers(1, 7),
    stride=st.integers(1, 4),
    padding=st.integers(0, 3),
    sides=st.tuples(st.integers(7, 12), st.integers(7, 12)),
    bias=st.booleans(),
)
def test_one_grey_channel_gives_what_three_equal_ones_do(kernel, stride, padding, sides, bias):
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 4, kernel, stride, min(padding, kernel // 2), bias=bias)
    mean, std = torch.rand(2, 1, 3, 1, 1) + 0.2
    grey = torch.rand(2, 1, *(stride * side for side in sides))
    found = fast_convolution.convolve_grey(layer, grey, mean, std)
    torch.testing.assert_close(found, layer((grey - mean) / std), atol=1e-5, rtol=1e-4)


def test_three_channels_are_taken_for_grey_only_if_every_pixel_is():
    pixels = picture(40, 40).pixels.repeat(3, axis=2)
    assert Prepared.of(pixels).plainest().pixels.shape[2] == 1
    pixels[-1, -1, 2] += 0.01
    assert Prepared.of(pixels).plainest().pixels.shape[2] == 3


@pytest.mark.parametrize("onednn", sorted({False, torch.backends.mkldnn.is_available()}))
@given(st.integers(1, 70), st.integers(1, 40), st.integers(1, 40), st.booleans())
def test_a_projection_equals_numpys_product(onednn, count, inputs, outputs, transposed):
    rng = np.random.default_rng(count)
    rows, weight, bias = (
        rng.normal(size=shape).astype(np.float32)
        for shape in ((count, inputs), (inputs, outputs), outputs)
    )
    laid_out = (np.asfortranarray(part) if transposed else part for part in (rows, weight))
    with mock.patch.object(fast_convolution, "_PREFERS_ONEDNN", onednn):
        found = fast_convolution.project(*map(torch.from_numpy, (*laid_out, bias)))
    assert found.numpy() == pytest.approx(rows @ weight + bias, abs=1e-4)


@given(st.integers(1, 60), st.integers(1, 60), st.integers(0, 9))
def test_a_banded_product_equals_the_full_one(rows, columns, reach):
    rng = np.random.default_rng(reach)
    weights = np.triu(np.tril(rng.random((rows, columns)), reach), -reach)
    values = rng.random((3, columns, 5))
    found = tiling.banded(torch.from_numpy(weights), torch.from_numpy(values))
    assert found.numpy() == pytest.approx(weights @ values)


@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="needs x86")
def test_one_members_weights_do_not_fall_to_onednns_reference_kernel(capfd, monkeypatch):
    monkeypatch.setattr(fast_convolution, "_PREFERS_ONEDNN", True)
    weight = torch.randn(40, 4, 16)[:, 1]
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        fast_convolution.project(torch.randn(30, 40), weight)
    kernels = capfd.readouterr().out
    assert "inner_product" in kernels
    assert ",ref:" not in kernels
