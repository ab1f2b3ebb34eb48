"""The review queue: which images are most worth a look, and why."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from napari_fcdd.data.manifest import Entry
from napari_fcdd.data.result import GOOD
from napari_fcdd.data.strokes import ACCEPTABLE
from napari_fcdd.project.scores import Score

_NEAR = 1.0  # in log odds from the threshold


@dataclass
class Card:
    """An image, with all that the queue knows of it."""

    entry: Entry
    label: str | None
    score: Score | None
    threshold: float | None

    @cached_property
    def margin(self) -> float | None:
        """The log odds of a defect, counted from the threshold."""
        if self.score is None or self.score.value is None or self.threshold is None:
            return None
        return _log_odds(self.score.value) - _log_odds(self.threshold)

    @property
    def contradiction(self) -> float | None:
        """How strongly the model speaks against the label."""
        if self.margin is None or self.label is None:
            return None
        return self.margin if self.label == GOOD else -self.margin

    @property
    def verdict(self) -> str:
        if self.score and self.score.problem:
            return self.score.problem
        return "" if self.margin is None else "defect" if self.margin > 0 else GOOD

    @cached_property
    def reason(self) -> str:
        if self.score and self.score.problem:
            return self.score.problem
        if self.margin is None:
            return ""
        if self.label and (self.label == GOOD) != (self.verdict == GOOD):
            return "false alarm" if self.label == GOOD else "miss"
        if abs(self.margin) < _NEAR:
            return "near the threshold"
        return "new defect?" if self.margin > 0 and not self.label else ""

    @property
    def attended(self) -> bool:
        """Whether the user has said all that there is to say."""
        return self.entry.complete or (self.label == GOOD and ACCEPTABLE in self.entry.painted)


def _log_odds(score: float) -> float:
    score = max(score, 1e-30)
    return score + math.log(-math.expm1(-score))


_URGENCY = ("miss", "false alarm", "unfamiliar", "error", "near the threshold", "new defect?", "")


def _worth(card: Card) -> tuple[object, ...]:
    wrong = card.reason in _URGENCY[:2]
    doubt = math.inf if card.margin is None else abs(card.margin) * (-1 if wrong else 1)
    return card.attended, _URGENCY.index(card.reason), card.label is not None, doubt


@dataclass(frozen=True)
class Order:
    """Lists the cards that it `admits`, lowest `key` first."""

    admits: Callable[[Card], object]
    key: Callable[[Card], object] = lambda card: card.entry.name.casefold()
    split: str = "train"


def _against(card: Card) -> float:
    return -(card.contradiction or 0)


ORDERS = {
    "Most worth a look": Order(lambda card: True, _worth),
    "Misses": Order(lambda card: card.reason == "miss", _against),
    "False alarms": Order(lambda card: card.reason == "false alarm", _against),
    "Near the threshold": Order(lambda c: c.margin is not None, lambda c: abs(c.margin or 0)),
    "Probably mislabelled": Order(lambda card: card.contradiction is not None, _against),
    "Unlike anything seen": Order(
        lambda card: card.score and not card.score.trained_on,
        lambda card: card.score and (not card.score.problem, -card.score.strangeness),
    ),
    "Highest score": Order(lambda card: card.margin is not None, lambda c: -(c.margin or 0)),
    "Unlabelled": Order(lambda card: card.label is None),
    "By name": Order(lambda card: True),
    "Test images": Order(lambda card: True, _worth, split="test"),
    "Unused images": Order(lambda card: True, split="unused"),
}
USUAL = next(iter(ORDERS))


def arrange(cards: list[Card], order: str = USUAL) -> list[Card]:
    """Test images have an order of their own, so that they are not learnt from by accident."""
    rule = ORDERS[order]
    chosen = [card for card in cards if card.entry.split == rule.split and rule.admits(card)]
    return sorted(chosen, key=rule.key)  # type: ignore[arg-type]
