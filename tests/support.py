"""Helpers that several test files use."""

import csv
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import numpy as np
import PIL.Image

import napari_fcdd as nf

SHAPE = (203, 277)  # no stride divides it
EPOCHS = 12  # enough for so few photos; the `drafted` model trains with the defaults


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path, **options)
    return path


def noise(shape, seed=0, dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def train_briefly(data, crops=32, **settings):
    """With fewer steps, and fewer crops of synthetic defects, which take most of the time."""
    with mock.patch.multiple("napari_fcdd.training.fcdd", _PRACTICE=crops, _MOST_PRACTICE=crops):
        return nf.train(data, **{"epochs": EPOCHS} | settings)


def with_header(model, **fields):
    return replace(model, header=model.header.model_copy(update=fields))


def peak(heat):
    return np.array(np.unravel_index(heat.argmax(), heat.shape))


def distance_to(mask, point):
    return np.hypot(*(np.argwhere(mask) - point).T).min()


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["image"]: row for row in csv.DictReader(file)}


def run_python(code, *arguments):
    """Run a script in a fresh process, and return what it prints."""
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def tiny_classifier():
    from torch import manual_seed, nn

    manual_seed(0)
    layers = nn.Conv2d(3, 4, 5), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)
    return nn.Sequential(*layers).eval()


def export_onnx(net, path, softmax=False):
    """Write `tiny_classifier` for 64×64 images, node by node as another tool would."""
    import onnx
    from onnx import helper, numpy_helper

    weights = [numpy_helper.from_array(v.numpy(), k) for k, v in net.state_dict().items()]
    steps = [("Conv", ["0.weight", "0.bias"], {}), ("Relu", [], {}), ("GlobalAveragePool", [], {})]
    steps += [("Flatten", [], {}), ("Gemm", ["4.weight", "4.bias"], {"transB": 1})]
    steps += [("Softmax", [], {})] * softmax
    nodes = [
        helper.make_node(op, [f"x{i}", *more], [f"x{i + 1}"], **options)
        for i, (op, more, options) in enumerate(steps)
    ]
    ends = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("x0", [1, 3, 64, 64]), (f"x{len(steps)}", [1, 2]))
    )
    graph = helper.make_graph(nodes, "classifier", *ends, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )
    return path
