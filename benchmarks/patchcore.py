"""anomalib's PatchCore on a set's good images: Wide ResNet-50 at 256×256. Prints JSON.

usage: patchcore.py SET      (needs: pip install anomalib)
"""

import json
import resource
import sys
import time

import PIL.Image
import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from common import good_folder, scored, sides
from torchvision.transforms import v2

PREPARE = v2.Compose(
    [
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Resize((256, 256), antialias=True),
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


@torch.no_grad()
def main(name):
    started, times = time.perf_counter(), []
    model = PatchcoreModel(["layer2", "layer3"], "wide_resnet50_2").train()
    paths = sorted(good_folder(sides(name)[0]).iterdir())
    for start in range(0, len(paths), 32):
        model(
            torch.stack(
                [PREPARE(PIL.Image.open(p).convert("RGB")) for p in paths[start : start + 32]]
            )
        )
    model.subsample_embedding(0.1 if name == "fabric" else 0.01)
    model.eval()
    costs = {
        "train_s": time.perf_counter() - started,
        "train_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
    }

    def judge(path):
        begun, image = time.perf_counter(), PIL.Image.open(path).convert("RGB")
        found = model(PREPARE(image)[None])
        times.append(time.perf_counter() - begun)
        heat = v2.functional.resize(found.anomaly_map[0], image.size[::-1])
        return float(found.pred_score), "", heat[0].numpy()

    figures = scored(name, judge)
    del figures["accuracy"]  # good images alone give it no threshold
    print(json.dumps(figures | costs | {"image_s": sum(times) / len(times)}))


if __name__ == "__main__":
    main(sys.argv[1])
