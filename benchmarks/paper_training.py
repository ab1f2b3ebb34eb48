"""The paper preset against a plain PyTorch loop on the same network, images and epochs.

usage: paper_training.py [IMAGES]      (default 48 castings; both sides grow linearly)

VGG19's weights are random on both sides, which does not change the time.
"""

import os
import sys
import tempfile
from pathlib import Path

import PIL.Image
import timm
import torch
from common import DATA, plain_paper_network, seconds
from torchvision.transforms import v2

import napari_fcdd as nf
from napari_fcdd.data.dataset import open_dataset

EPOCHS, BATCH = 10, 16


def plain(dataset):
    prepare = v2.Compose(
        [v2.Resize((224, 224)), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    )
    images = torch.stack([prepare(PIL.Image.open(s.path).convert("RGB")) for s in dataset.samples])
    defective = torch.tensor([s.label != dataset.good for s in dataset.samples])
    network = plain_paper_network()
    optimiser = torch.optim.Adam(network[1].parameters(), 1e-4)

    def scores(batch):
        return ((network(images[batch]) ** 2 + 1).sqrt() - 1).mean(dim=(1, 2, 3))

    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            score = scores(batch)
            loss = torch.where(defective[batch], -torch.log(1 - torch.exp(-score) + 1e-9), score)
            optimiser.zero_grad()
            loss.mean().backward()
            optimiser.step()
    with torch.no_grad():  # the threshold needs the training scores
        network.eval()
        return torch.cat([scores(batch) for batch in torch.arange(len(images)).split(BATCH)])


def main(count):
    castings = open_dataset(DATA / "casting/train")
    dataset = castings.subset(
        range(0, len(castings.samples), len(castings.samples) // count)[:count]
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NAPARI_FCDD_CACHE"] = folder
        weights, train = Path(folder) / "vgg19.pt", nf.train
        torch.save(timm.create_model("vgg19").state_dict(), weights)
        ours = seconds(lambda: train(dataset, preset="paper", weights=weights, epochs=EPOCHS))
    theirs = seconds(lambda: plain(dataset))
    print(f"{count} images: ours {ours:.0f} s, plain {theirs:.0f} s, ratio {theirs / ours:.1f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 48)
