"""A model's results on labelled images, and what they add up to."""

from dataclasses import dataclass, field
from functools import cached_property

from napari_fcdd.data.result import DEFECT, GOOD, Result
from napari_fcdd.data.samples import Sample
from napari_fcdd.evaluation import metrics
from napari_fcdd.evaluation.metrics import Figures
from napari_fcdd.header import Header


@dataclass(frozen=True)
class Case:
    sample: Sample
    good: bool
    result: Result

    @property
    def rejected(self) -> bool:
        """An unfamiliar image is rejected too: it is never passed as good."""
        return self.result.verdict != GOOD


@dataclass(frozen=True)
class Evaluation:
    """`cases` leaves out the images that the model trained on and those in `errors`."""

    header: Header
    cases: list[Case]
    trained_on: int = 0
    errors: list[str] = field(default_factory=list)
    localisation: Figures = field(default_factory=dict)
    folds: int | None = None
    seconds_per_image: float | None = None

    @cached_property
    def metrics(self) -> Figures:
        """Every figure, under the keys that ``--json`` prints."""
        return {
            "images": len(self.cases),
            "trained_on": self.trained_on,
            "errors": len(self.errors),
            "unfamiliar": sum(case.result.problem == "unfamiliar" for case in self.cases),
            **(self._classification() if self.header.classes else self._regression()),
            **self.localisation,
            "seconds_per_image": self.seconds_per_image,
            "training_seconds": self.header.training_seconds,
        }

    def headline(self) -> list[str]:
        """The answers that an engineer asks for first."""
        figures, count, lines = self.metrics, len(self.cases), []
        if "mae" in figures:
            fit = "" if figures["r2"] is None else f"; R² is {figures['r2']:.3f}"
            lines.append(f"Off by {figures['mae']:.4g} on average over {count} images{fit}.")
        if figures.get("defective"):
            caught = f"Caught {figures['caught']} of {figures['defective']} defective parts"
            lines.append(f"{caught} {_range(figures['recall'], figures['recall_interval'])}.")
        if figures.get("good"):
            rejected = f"Rejected {figures['rejected']} of {figures['good']} good parts"
            lines.append(f"{rejected} {_range(figures['fpr'], figures['fpr_interval'])}.")
        if self.header.names_classes and (len(self.header.classes) > 2 or not self.header.good):
            right = f"Named the class of {round(figures['accuracy'] * count)} of {count}"
            lines.append(f"{right} {_range(figures['accuracy'], figures['accuracy_interval'])}.")
        if figures["unfamiliar"]:
            lines.append(f"{figures['unfamiliar']} image(s) were unfamiliar, and so not passed.")
        if self.trained_on:
            lines.append(f"Left out {self.trained_on} image(s) that the model trained on.")
        if self.errors:
            lines.append(f"Left out {len(self.errors)} image(s) that could not be inspected.")
        if self.folds:
            lines.append(f"From {self.folds}-fold cross-validation.")
        return lines

    def _regression(self) -> Figures:
        return metrics.regression(
            [case.sample.target or 0 for case in self.cases],
            [case.result.score for case in self.cases],
        )

    def _classification(self) -> Figures:
        header, cases = self.header, self.cases
        if self.header.names_classes and (len(header.classes) > 2 or not header.good):
            classes = [GOOD if name == header.good else name for name in header.classes]
            truth = [GOOD if case.good else case.sample.label for case in cases]
            verdicts = [case.result.verdict for case in cases]
        else:
            classes = [GOOD, DEFECT]
            truth = [classes[not case.good] for case in cases]
            verdicts = [classes[case.rejected] for case in cases]
        figures = metrics.classification(truth, verdicts, classes)
        if header.good:
            figures |= metrics.detection(
                [not case.good for case in cases],
                [case.rejected for case in cases],
                [case.result.score for case in cases],
            )
            types = sorted({case.sample.label for case in cases if not case.good})
            caught = {t: [case.rejected for case in cases if case.sample.label == t] for t in types}
            figures["recall_by_type"] = {t: sum(c) / len(c) for t, c in caught.items()}
            figures["threshold"] = (
                None if self.folds or not header.threshold else header.threshold.value
            )
        return figures


def _range(value: float, interval: tuple[float, float]) -> str:
    return f"({value:.1%}; 95% interval {interval[0]:.1%} to {interval[1]:.1%})"
