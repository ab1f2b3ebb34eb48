"""Inspecting many files into a results folder."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from napari_fcdd.data.files import PathLike, find_images, is_image, replacing
from napari_fcdd.data.images import Image, read_image
from napari_fcdd.data.result import Result
from napari_fcdd.data.tables import csv_writer
from napari_fcdd.errors import InputError, UsageError, describe
from napari_fcdd.inspection.model import Model
from napari_fcdd.progress import Listener, silent, track

_COLUMNS = ("image", "score", "verdict", "regions", "reason")


def predict_files(
    model: Model,
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    maps: bool = False,
    progress: Listener = silent,
    on_error: Callable[[str], None] = lambda reason: None,
) -> Counter[str]:
    """Write ``results.csv`` and, with `maps`, ``maps/<image>.tif``; return the verdicts' counts.

    An image that cannot be read gets an ``error`` row, and the rest go on.
    """
    output = Path(output)
    if maps and model.header.layout.kind == "onnx":
        raise UsageError("An ONNX model has no map of its own; explain it by occlusion.")
    paths = inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
    named = _name_inputs([Path(path) for path in paths], output / "maps")
    verdicts: Counter[str] = Counter()
    with csv_writer(output / "results.csv", _COLUMNS) as write:
        images = read_ahead(list(named.values()), progress)
        for name, image in zip(named, images, strict=True):
            result = judge(model, image)
            # An earlier run's map must not pass for this one's.
            (map_file := output / "maps" / f"{name}.tif").unlink(missing_ok=True)
            if maps and result.cells is not None:
                save_map(map_file, result.heatmap)
            write([name, result.score, result.verdict, len(result.regions), result.reason])
            verdicts[result.verdict] += 1
            if result.problem == "error":
                on_error(result.reason)
    return verdicts


def save_map(path: Path, heatmap: NDArray[np.float32]) -> None:
    with replacing(path, durable=False) as scratch:
        tifffile.imwrite(scratch, heatmap)


def read_ahead(paths: Sequence[Path], listener: Listener) -> Iterator[Image | Result]:
    """Yield each image, or its failure, while the next one is being decoded."""

    def read(path: Path) -> Image | Result:
        try:
            return read_image(path)
        except (InputError, MemoryError) as error:
            return Result.failed(describe(error))

    with ThreadPoolExecutor(1) as reader:
        ahead = reader.submit(read, paths[0])
        for index in track(range(1, len(paths) + 1), "Inspecting", listener):
            image = ahead.result()
            if index < len(paths):
                ahead = reader.submit(read, paths[index])
            yield image


def judge(model: Model, image: Image | Result) -> Result:
    return image if isinstance(image, Result) else model.predict(image)


def _name_inputs(inputs: list[Path], own_maps: Path) -> dict[str, Path]:
    """Name each image by its path below its input folder, or by more of it where names clash."""
    found: dict[Path, int] = {}
    for given in inputs:
        if given.is_dir() and not is_image(given):
            for path in find_images(given):
                if not path.resolve().is_relative_to(own_maps.resolve()):
                    found.setdefault(path, len(path.relative_to(given).parts))
        else:
            found.setdefault(given, 1)
    if not found:
        raise InputError(f"{', '.join(map(str, inputs))}: no images found")
    depths = {Path(os.path.abspath(path)): depth for path, depth in found.items()}  # noqa: PTH100
    for more in range(max(len(path.parts) for path in depths)):
        named = {"/".join(path.parts[1:][-depth - more :]): path for path, depth in depths.items()}
        if len({name.casefold() for name in named}) == len({str(p).casefold() for p in depths}):
            return named
    raise UsageError("Some inputs have the same path on different drives; inspect them separately.")
