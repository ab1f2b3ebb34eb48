"""Judging file after file, so that one bad image does not stop the others."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from napari_fcdd.data.images import Image, read_image
from napari_fcdd.data.preprocessing import Prepared
from napari_fcdd.data.result import Result
from napari_fcdd.errors import InputError, describe, is_out_of_memory
from napari_fcdd.inspection.model import Model
from napari_fcdd.models.cores import is_small, one_ahead
from napari_fcdd.models.network import Reading
from napari_fcdd.progress import Listener, silent


def read_ahead(paths: Sequence[Path]) -> Iterator[Image | Result]:
    """Yield each image, or its failure, while the next one is being decoded."""

    def read(path: Path) -> Image | Result:
        try:
            return read_image(path)
        except (InputError, MemoryError) as error:
            return _failure(path, error)

    return one_ahead(read, paths)


def is_small_image(image: Image | Result) -> bool:
    return isinstance(image, Image) and is_small(image.shape)


def judge(
    model: Model,
    image: Image | Result,
    listener: Listener = silent,
    pixel_size: float | None = None,
    read: Callable[[Prepared], Reading] | None = None,
) -> Result:
    if isinstance(image, Result):
        return image
    try:
        return model.inspect(image, read or (lambda p: model.network.read(p, listener)), pixel_size)
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            return _failure(image.name, error)
        raise


def _failure(name: object, error: Exception) -> Result:
    return Result.failed(
        str(error) if isinstance(error, InputError) else f"{name}: {describe(error)}"
    )
