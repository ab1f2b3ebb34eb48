"""A trained model: its network, its preprocessing and its threshold."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import log_softmax

from napari_fcdd.data.files import PathLike
from napari_fcdd.data.geometry import Grid
from napari_fcdd.data.images import Image, ImageLike, read_image
from napari_fcdd.data.preprocessing import Prepared, Preprocessing
from napari_fcdd.data.result import DEFECT, GOOD, MEASURED, UNJUDGED, Result
from napari_fcdd.data.template import Template
from napari_fcdd.errors import InputError, UsageError
from napari_fcdd.evaluation.thresholds import choose_threshold
from napari_fcdd.header import Header, Threshold
from napari_fcdd.inspection import familiarity
from napari_fcdd.models import file
from napari_fcdd.models.device import device
from napari_fcdd.models.network import Network, Reading
from napari_fcdd.progress import Listener, silent
from napari_fcdd.recipe import Rule

AnyNetwork = TypeVar("AnyNetwork", bound=Network)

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

    def prepare(self, image: Image) -> Prepared:
        """The network's input for `image`, with the geometry of this model's map."""
        prepared = Preprocessing(self.header.levels, self.header.size, self.template).prepare(image)
        return replace(prepared, geometry=replace(prepared.geometry, grid=Grid(*self.header.grid)))

    def predict(
        self, image: ImageLike, *, pixel_size: float | None = None, progress: Listener = silent
    ) -> Result:
        """Judge a file or an array. `pixel_size`, in µm, overrides the file's own.

        An unreadable file raises `InputError`. Where the part to crop is not found, the verdict is
        ``error``.
        """
        source = read_image(image)
        try:
            prepared = self.prepare(source)
        except InputError as error:
            return Result.failed(str(error))
        reading = self.network.read(prepared, progress)
        if not np.isfinite(reading.outputs).all():
            return Result.failed(f"{source.name}: its values are too large for the network")
        reason = self._objection(source, prepared, reading)
        return Result(
            **self._interpret(reading.outputs),
            threshold=self.threshold,
            problem="unfamiliar" if reason else None,
            reason=reason,
            cells=reading.cells,
            geometry=prepared.geometry,
            pixel_size=(pixel_size, pixel_size) if pixel_size else source.pixel_size,
            embedding=reading.embedding,
        )

    def with_threshold(self, choice: float | Rule | Threshold, *, rate: float = 2) -> "Model":
        """A copy with another threshold: a value, or a rule applied to the stored scores."""
        if self.threshold is None:
            raise UsageError("This model has no good class, so it has no threshold.")
        if isinstance(choice, str):
            choice = choose_threshold(self.header.calibration, choice, rate)
        elif not isinstance(choice, Threshold):
            if not 0 <= choice < np.inf:
                raise UsageError(f"A threshold is a number from 0 up, not {choice}.")
            choice = Threshold(value=choice)
        return replace(self, header=self.header.model_copy(update={"threshold": choice}))

    def save(self, path: PathLike) -> None:
        """Write one self-contained file. An earlier file stays whole if this fails."""
        tensors = {f"network.{name}": t for name, t in self.network.state_dict().items()}
        arrays = {"template": self.template and self.template.pixels, "exemplars": self.exemplars}
        tensors |= {name: torch.from_numpy(a) for name, a in arrays.items() if a is not None}
        file.write(Path(path), self.header, tensors)

    def _interpret(self, outputs: NDArray[np.float64]) -> dict[str, Any]:
        if self.header.layout.kind == "fcdd" or not self.classes:
            return {"score": float(outputs[0]), "label": DEFECT if self.classes else MEASURED}
        chances = dict(zip(self.classes, np.exp(log_softmax(outputs)).tolist(), strict=True))
        label = max((name for name in chances if name != self.header.good), key=chances.__getitem__)
        score = class_score(outputs, self.classes.index(self.header.good or label))
        reserved = label.casefold() in (GOOD, *UNJUDGED)
        return {"score": score, "label": DEFECT if reserved else label, "probabilities": chances}

    def _objection(self, image: Image, prepared: Prepared, reading: Reading) -> str:
        kind = image.pixels.dtype.name
        if kind not in self.header.levels:
            known = " or ".join(_TYPE_NAMES[name] for name in self.header.levels)
            return f"it is {_TYPE_NAMES[kind]}, but the model was made for {known} images"
        distance = 0.0
        if self.exemplars is not None and reading.embedding is not None:
            distance = familiarity.strangeness(reading.embedding, self.exemplars)
        return familiarity.objection(self.header.familiar, familiarity.look_of(prepared), distance)


def class_score(logits: NDArray[np.float64], good: int) -> float:
    """−log P(good): the scale of an FCDD's score, and one that does not saturate at certainty."""
    others = np.logaddexp.reduce(np.delete(logits, good))
    return float(np.logaddexp(0, others - logits[good]))


def ready(network: AnyNetwork) -> AnyNetwork:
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
    except (RuntimeError, KeyError, ValueError, UsageError) as error:
        raise InputError(f"{path}: its weights do not fit its header ({error})") from error
    template = Template(tensors["template"].numpy()) if "template" in tensors else None
    exemplars = tensors["exemplars"].numpy() if "exemplars" in tensors else None
    return Model(header, ready(network), template, exemplars)
