import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from support import export_onnx, noise, tiny_classifier

import napari_fcdd as nf

PHOTO = noise((64, 64, 3))
FACTS = {"classes": ["bad", "good"], "size": 64, "normalisation": "imagenet"}


def expected(net):
    pixels = torchvision.transforms.functional.to_tensor(PHOTO)
    normalised = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(
        pixels
    )
    with torch.no_grad():
        return net.eval()(normalised[None])[0].softmax(0).tolist()


@pytest.mark.parametrize(
    ("backbone", "make", "suffix"),
    [
        ("resnet18", lambda: torchvision.models.resnet18(num_classes=2), ".pt"),
        ("mobilenetv3", lambda: torchvision.models.mobilenet_v3_large(num_classes=2), ".pth"),
        ("alexnet", lambda: torchvision.models.alexnet(num_classes=2), ".pt"),
        (
            "efficientnet_b0",
            lambda: timm.create_model("efficientnet_b0", num_classes=2),
            ".safetensors",
        ),
    ],
)
def test_weights_give_the_original_networks_probabilities(tmp_path, backbone, make, suffix):
    net, path = make(), tmp_path / f"w{suffix}"
    (safetensors.torch.save_file if suffix == ".safetensors" else torch.save)(
        net.state_dict(), path
    )
    nf.import_model(path, backbone=backbone, **FACTS).save(tmp_path / "m.fcdd")
    result = nf.load(tmp_path / "m.fcdd").predict(PHOTO)
    np.testing.assert_allclose(list(result.probabilities.values()), expected(net), atol=1e-5)
    assert result.heatmap.shape == (64, 64)


@pytest.mark.parametrize("softmax", [False, True])
def test_onnx_gives_the_original_networks_probabilities(tmp_path, softmax):
    net = tiny_classifier()
    path = export_onnx(net, tmp_path / "n.onnx", softmax)
    nf.import_model(path, classes=["bad", "good"], normalisation="imagenet").save(
        tmp_path / "m.fcdd"
    )
    result = nf.load(tmp_path / "m.fcdd").predict(PHOTO)
    np.testing.assert_allclose(list(result.probabilities.values()), expected(net), atol=1e-5)


def test_what_the_file_does_not_say_is_asked_for(tmp_path):
    torch.save(torchvision.models.resnet18(num_classes=3).state_dict(), tmp_path / "w.pt")
    with pytest.raises(nf.UsageError, match="--classes, --size, --normalisation, --backbone"):
        nf.import_model(tmp_path / "w.pt")
    with pytest.raises(nf.UsageError, match="has 3 outputs"):
        nf.import_model(tmp_path / "w.pt", backbone="resnet18", **FACTS)
    with pytest.raises(nf.InputError, match="not the weights of a resnet50"):
        nf.import_model(tmp_path / "w.pt", backbone="resnet50", **FACTS)


def test_a_pickled_model_is_refused_with_the_way_to_convert_it(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "whole.pt")
    with pytest.raises(nf.InputError, match=r"whole\.pt.*torch\.save\(model\.state_dict\(\)"):
        nf.import_model(tmp_path / "whole.pt", backbone="resnet18", **FACTS)
