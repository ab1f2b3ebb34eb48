"""What a model made of each image of a project, and how two models compare on the test images."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, ConfigDict

from napari_fcdd.data.result import GOOD


class Score(BaseModel):
    """`held_out`: of a training image, by a head that never saw it; `spot` is its hottest pixel."""

    model_config = ConfigDict(frozen=True)

    value: float | None = None
    problem: Literal["error", "unfamiliar"] | None = None
    reason: str = ""
    strangeness: float = 0
    trained_on: bool = False
    held_out: bool = False
    spot: tuple[int, int] | None = None

    def passes(self, threshold: float) -> bool:
        return not self.problem and self.value is not None and self.value <= threshold


Scores = dict[int, Score]  # by the image's id


@dataclass(frozen=True)
class Change:
    """Two models on the `images` that neither trained on. The lists hold ids."""

    images: int
    wrong_before: int
    fixed: list[int]
    newly_wrong: list[int]

    @property
    def wrong_now(self) -> int:
        return self.wrong_before - len(self.fixed) + len(self.newly_wrong)


def compare(
    classes: Mapping[int, str], old: tuple[Scores, float], new: tuple[Scores, float]
) -> Change:
    """`classes` labels the test images; each model comes as its scores and its threshold."""
    fair = [i for i in classes if all(i in s and not s[i].trained_on for s, _ in (old, new))]
    before, now = (
        {i for i in fair if scores[i].passes(threshold) != (classes[i] == GOOD)}
        for scores, threshold in (old, new)
    )
    return Change(len(fair), len(before), sorted(before - now), sorted(now - before))
