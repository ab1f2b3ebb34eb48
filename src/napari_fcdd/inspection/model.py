"""A trained model: its network, its preprocessing and its threshold."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import log_softmax

from napari_fcdd.data.files import PathLike, replacing
from napari_fcdd.data.geometry import Geometry, Grid
from napari_fcdd.data.images import Image, ImageLike, read_image
from napari_fcdd.data.preprocessing import Prepared, Preprocessing
from napari_fcdd.data.result import DEFECT, GOOD, MEASURED, UNJUDGED, Result
from napari_fcdd.data.template import Template
from napari_fcdd.errors import InputError, UsageError
from napari_fcdd.evaluation.thresholds import choose_again
from napari_fcdd.header import Header, Threshold
from napari_fcdd.inspection import familiarity
from napari_fcdd.models import file
from napari_fcdd.models.device import device
from napari_fcdd.models.fcdd import Fcdd
from napari_fcdd.models.filling import filled
from napari_fcdd.models.network import Network, Reading
from napari_fcdd.progress import Listener, silent
from napari_fcdd.recipe import Rule

_TYPE_NAMES = {"uint8": "8-bit", "uint16": "16-bit", "int16": "signed 16-bit", "float32": "float"}


@dataclass(frozen=True)
class Model:
    """Made by `napari_fcdd.train`, `load` or `import_model`."""

    header: Header = field(repr=False)
    network: Network = field(repr=False)
    template: Template | None = field(default=None, repr=False)
    exemplars: NDArray[np.float32] | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        return f"<{self.header.title}, classes {list(self.classes)}, threshold {self.threshold}>"

    @property
    def classes(self) -> tuple[str, ...]:
        return self.header.classes

    @property
    def threshold(self) -> float | None:
        return self.header.threshold.value if self.header.threshold else None

    @property
    def preprocessing(self) -> Preprocessing:
        header = self.header
        return Preprocessing(
            header.levels,
            header.size,
            self.template,
            header.area,
            bounded=header.bounded,
            zoom=header.zoom,
        )

    def prepare(self, image: Image) -> Prepared:
        """The network's input for `image`, with the geometry of this model's map."""
        prepared = self.preprocessing.prepare(image)
        return replace(prepared, geometry=replace(prepared.geometry, grid=Grid(*self.header.grid)))

    def predict(
        self, image: ImageLike, *, pixel_size: float | None = None, progress: Listener = silent
    ) -> Result:
        """Judge a file or an array. `pixel_size`, in µm, overrides the file's own.

        An unreadable file raises `InputError`. Where the part to crop is not found, the verdict is
        ``error``.
        """
        check_pixel_size(pixel_size)
        return self.inspect(read_image(image), lambda p: self.network.read(p, progress), pixel_size)

    def inspect(
        self, source: Image, read: Callable[[Prepared], Reading], pixel_size: float | None
    ) -> Result:
        """As `predict`, with `read` to run the network."""
        try:
            prepared = self.prepare(source)
        except InputError as error:
            return Result.failed(str(error))
        return self.conclude(
            source.name,
            read(prepared),
            prepared.geometry,
            familiarity.look_of(prepared),
            source.pixels.dtype.name,
            (pixel_size, pixel_size) if pixel_size else source.pixel_size,
        )

    def conclude(
        self,
        name: str,
        reading: Reading,
        geometry: Geometry,
        look: familiarity.Look,
        number_type: str,
        pixel_size: tuple[float, float] | None,
    ) -> Result:
        """Turn the network's reading of an image into the verdict."""
        header, cells, outputs = self.header, reading.cells, reading.outputs
        geometry = replace(geometry, grid=Grid(*header.grid))
        if not np.isfinite(outputs).all():
            return Result.failed(f"{name}: its values are too large for the network")
        share = 1.0
        if header.area and cells is not None:
            inside = header.area.cells(geometry, cells.shape)
            cells, share = cells * inside, float(inside.mean()) or 1
            if isinstance(self.network, Fcdd):
                if not inside.any():
                    return Result.failed(f"{name}: none of it lies in the area to inspect")
                outputs = self.network.pool(torch.from_numpy(cells)[None]).double().numpy()
        strangeness = self._strangeness(reading)
        reason = self._objection(number_type, look, strangeness)
        usual_size = (header.pixel_size, header.pixel_size) if header.pixel_size else None
        return Result(
            **self._interpret(outputs),
            threshold=self.threshold,
            problem="unfamiliar" if reason else None,
            reason=reason,
            strangeness=strangeness,
            cells=None if cells is None else self.finish_map(cells),
            geometry=geometry,
            filled=header.filled,
            pixel_size=pixel_size or usual_size,
            inspected_share=share,
            reconstruction=reading.picture,
            embedding=reading.embedding,
        )

    def finish_map(self, cells: np.ndarray) -> np.ndarray:
        """The map as shown. `cells` are 0 beyond the area, so that nothing seeps in from there."""
        return filled(torch.from_numpy(cells)).numpy() if self.header.filled else cells

    def with_threshold(self, choice: float | Rule | Threshold, *, rate: float = 2) -> Model:
        """A copy with another threshold: a value, or a rule applied to the stored scores."""
        if self.threshold is None:
            raise UsageError("This model has no good class, so it has no threshold.")
        if isinstance(choice, str):
            choice = choose_again(self.header, choice, rate)
        elif not isinstance(choice, Threshold):
            if not 0 <= choice < np.inf:
                raise UsageError(f"A threshold is a number from 0 up, not {choice}.")
            choice = Threshold(value=choice)
        return replace(self, header=self.header.model_copy(update={"threshold": choice}))

    def save(self, path: PathLike) -> None:
        """Write one self-contained file. An earlier file stays whole if this fails."""
        with replacing(path) as scratch:
            scratch.write_bytes(self.to_bytes())

    def to_bytes(self) -> bytes:
        """The content of the model's file."""
        tensors = {f"network.{name}": t for name, t in self.network.state_dict().items()}
        arrays = {"template": self.template and self.template.pixels, "exemplars": self.exemplars}
        tensors |= {name: torch.from_numpy(a) for name, a in arrays.items() if a is not None}
        return file.encode(self.header, tensors)

    def _interpret(self, outputs: NDArray[np.float64]) -> dict[str, Any]:
        if not self.header.names_classes:
            return {"score": float(outputs[0]), "label": DEFECT if self.classes else MEASURED}
        chances = dict(zip(self.classes, np.exp(log_softmax(outputs)).tolist(), strict=True))
        label = max((name for name in chances if name != self.header.good), key=chances.__getitem__)
        score = class_score(outputs, self.classes.index(self.header.good or label))
        reserved = label.casefold() in (GOOD, *UNJUDGED)
        return {"score": score, "label": DEFECT if reserved else label, "probabilities": chances}

    def _strangeness(self, reading: Reading) -> float:
        if self.exemplars is None or reading.embedding is None or not self.header.familiar:
            return 0
        distance = familiarity.distance(reading.embedding, self.exemplars)
        return distance / self.header.familiar.farthest

    def _objection(self, kind: str, look: familiarity.Look, strangeness: float) -> str:
        if kind not in self.header.levels:
            known = " or ".join(_TYPE_NAMES[name] for name in self.header.levels)
            return f"it is {_TYPE_NAMES[kind]}, but the model was made for {known} images"
        return familiarity.objection(self.header.familiar, look, strangeness)


def check_pixel_size(size: float | None) -> None:
    if size is not None and not 0 < size < np.inf:
        raise UsageError(f"A pixel size is a number of µm above 0, not {size}.")


def class_score(logits: NDArray[np.float64], good: int) -> float:
    """−log P(good): the scale of an FCDD's score, and one that does not saturate at certainty."""
    others = np.logaddexp.reduce(np.delete(logits, good))
    return float(np.logaddexp(0, others - logits[good]))


def ready[AnyNetwork: Network](network: AnyNetwork) -> AnyNetwork:
    """Freeze a network and put it in the layout and on the device where it runs fastest."""
    network.eval().requires_grad_(False)
    return network.to(device=device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


def load(path: PathLike) -> Model:
    """Open a model file. It needs no network connection."""
    header, tensors = file.read(Path(path))
    weights = {
        k.removeprefix("network."): t for k, t in tensors.items() if k.startswith("network.")
    }
    try:
        network = file.restore(header, weights)
    except (RuntimeError, KeyError, TypeError, ValueError, UsageError) as error:
        raise InputError(f"{path}: its weights do not fit its header ({error})") from error
    template = Template(tensors["template"].numpy()) if "template" in tensors else None
    exemplars = tensors["exemplars"].numpy() if "exemplars" in tensors else None
    return Model(header, ready(network), template, exemplars)
