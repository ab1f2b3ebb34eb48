"""One warm 2590×1942 prediction with its map, in a process of its own. Prints JSON.

usage: frame.py ours|paper|own      (the last two in plain PyTorch, float32)
"""

import json
import sys

import numpy as np
import PIL.Image
import torch
from common import plain_paper_network, seconds, sides, trained
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

# Good and defective alike, since confirming a draft takes longer where peaks compete.
FRAMES = [
    np.asarray(PIL.Image.open(path).convert("L"))
    for path in sorted(sides("fabric")[2].glob("*/*"))[::6]
]
PIXELS = FRAMES[0]


class PlainOwnNetwork(nn.Module):
    """The default FCDD's layers as one would write them first. Speed does not depend on weights."""

    def __init__(self):
        super().__init__()
        import torchvision

        self.net = torchvision.models.resnet18()
        self.whiten, self.prototypes = nn.Conv2d(576, 384, 1), nn.Conv2d(384, 1024, 1)
        self.context = nn.Conv2d(577, 256, 1)
        self.detail, self.last = nn.Conv2d(192, 256, 1), nn.Conv2d(256, 4, 1)

    def forward(self, pixels):
        net = self.net
        stem = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
        fine = net.layer1[0](stem(pixels))
        detail = torch.cat([functional.avg_pool2d(fine, 3, 2, 1), net.layer2[0](fine)], 1)
        coarse = net.layer2(net.layer1(stem(functional.avg_pool2d(pixels, 4))))
        others = net.layer3(coarse), functional.avg_pool2d(detail, 9, 4, 4)
        context = torch.cat([coarse, *(resized(other, coarse) for other in others)], 1)
        novelty = self.prototypes(self.whiten(context)).amin(1, keepdim=True)
        hidden = self.detail(detail) + resized(
            self.context(torch.cat([context, novelty], 1)), detail
        )
        return functional.softplus(self.last(hidden.relu()).mean(1, keepdim=True))


def resized(values, like):
    return functional.interpolate(values, like.shape[2:], mode="bilinear")


def ours():
    import napari_fcdd as nf
    from napari_fcdd.models.device import uses_bf16

    model = nf.load(trained("fabric"))
    model.predict(PIXELS)
    square = torch.randn(2048, 2048).to(torch.bfloat16 if uses_bf16() else torch.float32)
    rate = 2 * 2048**3 / 1e9 / seconds(lambda: square @ square, 9)
    elapsed = seconds(lambda: [model.predict(frame).heatmap.shape for frame in FRAMES], 3)
    return {"s": elapsed / len(FRAMES), "gflop/s": rate}


@torch.no_grad()
def plain(network, repeats):
    def predict(pixels=PIXELS):
        batch = torch.from_numpy(pixels / 255).float().repeat(1, 3, 1, 1)
        return resized((network.eval()(batch) ** 2 + 1).sqrt() - 1, batch)

    predict(PIXELS[:224, :224])
    elapsed = seconds(predict, repeats)
    with FlopCounterMode(display=False) as counter:
        network.to("meta")(torch.empty(1, 3, *PIXELS.shape, device="meta"))
    return {"s": elapsed, "gflop": counter.get_total_flops() / 1e9}


if __name__ == "__main__":
    jobs = {
        "ours": ours,
        "paper": lambda: plain(plain_paper_network(), 1),
        "own": lambda: plain(PlainOwnNetwork(), 5),
    }
    print(json.dumps(jobs[sys.argv[1]]()))
