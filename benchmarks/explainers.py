"""Occlusion against Captum, Grad-CAM against pytorch-grad-cam, and memory over 100 explanations.

usage: explainers.py [vgg] [memory] [frame]      (default: all)
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import torch
import torchvision
from captum.attr import Occlusion
from common import DATA, fabric, seconds, trained
from pytorch_grad_cam import GradCAM

import napari_fcdd as nf
from napari_fcdd.data.images import read_image
from napari_fcdd.data.preprocessing import resize
from napari_fcdd.models import backbones

CASTING = min((DATA / "casting/test/def_front").iterdir())


def classifier(name):
    """The ImageNet network as it is, and the same weights as our model."""
    backbone = backbones.pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        torch.save(backbone.net.state_dict(), Path(folder) / "weights.pt")
        facts = {"classes": list(map(str, range(1000))), "size": 224, "normalisation": "imagenet"}
        return backbone, nf.import_model(Path(folder) / "weights.pt", backbone=name, **facts)


def vgg():
    backbone, model = classifier("vgg16")
    # The peers get torchvision's form of the network, on which they are faster than on timm's.
    net = torchvision.models.vgg16().eval()
    for own, given in zip(net.parameters(), backbone.net.parameters(), strict=True):
        own.data = given.data.reshape(own.shape)
    photo = resize(read_image(CASTING).pixels, (224, 224)).round().astype(np.uint8)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (backbone.mean, backbone.std))
    pixels = (torch.from_numpy(photo).permute(2, 0, 1)[None].contiguous() / 255 - mean) / std
    target = int(nf.explain(model, photo, "gradcam").target)
    fill, maps = pixels.mean(dim=(2, 3), keepdim=True).expand_as(pixels), {}

    def captum():
        maps["theirs"] = Occlusion(net).attribute(pixels, (3, 45, 45), (3, 22, 22), fill, target)[
            0, 0
        ]

    ours = seconds(
        lambda: maps.update(ours=nf.explain(model, photo, "occlusion", fill="mean").heatmap), 3
    )
    theirs, correlation = seconds(captum), np.corrcoef([np.ravel(m) for m in maps.values()])[0, 1]
    print(
        f"occlusion: ours {ours:.2f} s, Captum {theirs:.2f} s, ratio {theirs / ours:.1f}, "
        f"r = {correlation:.6f}"
    )

    ours = seconds(lambda: nf.explain(model, photo, "gradcam").heatmap, 7)
    with GradCAM(net, [net.features[29]]) as library:
        theirs = seconds(lambda: library(pixels, targets=None), 7)
    print(
        f"Grad-CAM: ours {ours:.2f} s, pytorch-grad-cam {theirs:.2f} s, ratio {theirs / ours:.1f}"
    )


def memory():
    _, model = classifier("resnet18")
    methods = ["gradcam", "gradcam++", "hirescam", "layercam", "eigencam"] * 2 + ["occlusion"]
    used = []
    for count in range(122):
        nf.explain(model, CASTING, methods[count % len(methods)])
        used.append(psutil.Process().memory_info().rss / 1e6)
    print(f"memory: {max(used[:22]):.0f} MB once warm, at most {max(used):.0f} MB over 100 more")


def frame():
    model = nf.load(trained("fabric"))
    photo = read_image(min((fabric() / "test/bad").iterdir()))
    one = seconds(lambda: model.predict(photo).heatmap, 5)
    all_windows = seconds(
        lambda: nf.explain(model, photo, "occlusion", window=64, stride=32).heatmap
    )
    print(f"whole frame: {all_windows:.0f} s, the time of {all_windows / one:.0f} predictions")


if __name__ == "__main__":
    for part in (vgg, memory, frame):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
