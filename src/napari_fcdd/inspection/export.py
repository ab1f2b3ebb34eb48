"""A model as one ONNX file that needs only onnxruntime, and is checked to judge alike."""

import json
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch

from napari_fcdd.data.files import PathLike, check_writable, replacing
from napari_fcdd.data.images import from_array
from napari_fcdd.errors import UsageError
from napari_fcdd.inspection.model import Model
from napari_fcdd.inspection.standalone import OUTPUTS, Standalone
from napari_fcdd.models.classifier import Classifier
from napari_fcdd.models.device import in_float32
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.progress import Listener, Progress, silent

_OPSET = 18
_PROBES = ((331, 417, 3), (203, 150, 1), (9, 700, 1))
_TOLERANCE = 0.01  # of the threshold, or of the score where that is larger


def export(model: Model, path: PathLike, *, progress: Listener = silent) -> None:
    """Write the preprocessing, the network, the threshold and the check for unfamiliar images.

    The graph takes ``image``, (H, W, 1 or 3) of any size, in the number type of the training
    images. A model that it could not judge exactly as `Model.predict` does is refused.
    """
    check_writable(Path(path))
    _check(model)
    progress(Progress("Exporting"))
    standalone = Standalone(model)
    example = torch.from_numpy(next(_probes(model)))
    free = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                standalone,
                (example,),
                input_names=["image"],
                output_names=standalone.outputs,
                dynamic_shapes=(free,),
                opset_version=_OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UsageError(f"The {model.header.title} network has no form in ONNX.") from error
    assert program
    graph = program.model_proto
    _describe(graph, model)
    content = graph.SerializeToString()
    progress(Progress("Checking the export"))
    _verify(content, model)
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def _check(model: Model) -> None:
    network, header = model.network, model.header
    blending = "the accurate preset's" if header.recipe.preset == "accurate" else "this backbone's"
    obstacles = {
        "only FCDD and CNN models can be exported": not isinstance(network, Fcdd | Classifier),
        "finding the part to crop cannot be put inside it": model.template is not None,
        "it takes one number type, and this model was trained on several": len(header.levels) > 1,
        f"{blending} map depends on how the image is cut into tiles": isinstance(network, Fcdd)
        and not all(encoder.exact for encoder in (network.detail, network.context) if encoder),
    }
    for obstacle, applies in obstacles.items():
        if applies:
            raise UsageError(f"No ONNX file would judge as this model does: {obstacle}.")


def _describe(graph: onnx.ModelProto, model: Model) -> None:
    """Name the free axes and the outputs, and drop the notes of where each node was written."""
    axes = {"image": ("height", "width", "channels"), "heatmap": ("height", "width")}
    for value in (*graph.graph.input, *graph.graph.output):
        for axis, name in zip(
            value.type.tensor_type.shape.dim, axes.get(value.name, ()), strict=False
        ):
            axis.dim_param = name
        value.doc_string = OUTPUTS.get(value.name, "")
    for part in (graph.graph, *graph.graph.node, *graph.graph.input, *graph.graph.output):
        del part.metadata_props[:]
    del graph.graph.value_info[:]
    facts = {"classes": model.classes, "good": model.header.good, "threshold": model.threshold}
    onnx.helper.set_model_props(graph, {name: json.dumps(fact) for name, fact in facts.items()})


def _probes(model: Model) -> Iterator[np.ndarray]:
    ((kind, (black, white)),) = model.header.levels.items()
    rng, area = np.random.default_rng(0), model.header.area
    middle = np.mean(model.header.familiar.brightness) if model.header.familiar else 0.5
    small_area = area and np.prod(area.shape) < 1e6
    for shape in (*_PROBES, *([(*area.shape, 1)] if area and small_area else [])):
        values = np.clip(middle + 0.1 * rng.standard_normal(shape), 0, 1)
        yield (black + values * (white - black)).astype(kind)


def _verify(content: bytes, model: Model) -> None:
    import onnxruntime

    runtime = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [output.name for output in runtime.get_outputs()]
    for pixels in _probes(model):
        found = dict(zip(names, runtime.run(names, {"image": pixels}), strict=True))
        score, familiar = found["score"], found["familiar"]
        with in_float32():
            own = model.predict(from_array(pixels))
        allowed = _TOLERANCE * max(model.threshold or 0, abs(own.score), 1e-3)
        if not abs(score - own.score) <= allowed or familiar != (own.problem is None):
            raise UsageError(
                f"The ONNX form of this model scores a test pattern {float(score):.4g} instead of "
                f"{own.score:.4g}, or differs on whether it is familiar, so it was not written."
            )
        if "heatmap" in found and not np.allclose(
            found["heatmap"], own.heatmap, rtol=_TOLERANCE, atol=allowed
        ):
            raise UsageError(
                "The ONNX form of this model draws another map, so it was not written."
            )
