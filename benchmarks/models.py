"""Every kind of model on casting and tile, and the FCDD across backbones, through `compare`.

usage: models.py [casting] [tile] [backbones]      (default: all)
"""

import os
import subprocess
import sys
import tempfile

from common import COMMAND, DATA

from napari_fcdd.kinds import KINDS

BACKBONES = ("resnet18", "resnet50", "vgg16", "mobilenetv3", "efficientnet_b0.ra_in1k")
RUNS = {
    "casting": ("casting", [kind for kind in KINDS if kind != "unet"]),
    "tile": ("tile", list(KINDS)),
    "backbones": ("tile", [f"fcdd:{name}" for name in BACKBONES]),
}

if __name__ == "__main__":
    for run in sys.argv[1:] or RUNS:
        name, models = RUNS[run]
        root = DATA / name
        masks = ["--masks", root / "masks"] * (name == "tile")
        command = COMMAND, "compare", root / "train", root / "test", "--models", ",".join(models)
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"NAPARI_FCDD_CACHE": cache}
            subprocess.run([*command, *masks], env=environment, check=False)
