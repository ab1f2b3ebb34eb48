"""A warm 2590×1942 prediction with its map, against the paper's network in plain PyTorch."""

import sys

from common import WORK, fabric, measured, plain_paper_network, seconds

MODEL = WORK / "fabric-masks.fcdd"


def frame():
    from napari_fcdd.data.images import read_image

    return read_image(min((fabric() / "test/bad").iterdir())).pixels


def ours():
    import napari_fcdd as nf

    model, pixels = nf.load(MODEL), frame()
    model.predict(pixels)
    return seconds(lambda: model.predict(pixels).heatmap, 7)


def plain():
    import torch

    network = plain_paper_network().eval()
    pixels = torch.from_numpy(frame() / 255).float().permute(2, 0, 1).repeat(1, 3, 1, 1)
    with torch.inference_mode():
        network(pixels[..., :224, :224])

        def predict():
            anomaly = (network(pixels) ** 2 + 1).sqrt() - 1
            torch.nn.functional.interpolate(anomaly, pixels.shape[2:], mode="bilinear")

        return seconds(predict)


if __name__ == "__main__":
    if len(sys.argv) > 1:  # each side in its own process, for its own peak memory
        print({"ours": ours, "plain": plain}[sys.argv[1]]())
    elif not MODEL.exists():
        sys.exit("Run 'quality.py fabric-masks' first; it trains the model.")
    else:
        times = []
        for side in ("ours", "plain"):
            printed, _, memory = measured(sys.executable, __file__, side)
            times.append(float(printed))
            print(f"{side}: {times[-1]:.2f} s, {memory:.2f} GB")
        print(f"ratio: {times[1] / times[0]:.1f}")
