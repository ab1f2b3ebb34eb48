"""Rules that place the threshold among good and defective scores. Above it is defective."""

import math
from typing import get_args

import numpy as np
import scipy
from numpy.typing import NDArray

from napari_fcdd.errors import UsageError
from napari_fcdd.header import Calibration, Header, Threshold
from napari_fcdd.recipe import GOOD_ALONE_RULES, RATE_RULES, Rule

Scores = NDArray[np.float64]

_FEWEST_DEFECTS = 3
_LIKELY_DEFECT = 1  # log odds
_MOST_ABOVE = 0.1  # the share of the held-out good scores that a cap may leave above it
_ODD_IMAGES = 2
_LENIENCE = 5  # times the rate: so a low rate still holds back the cap


def choose_threshold(calibration: Calibration, rule: Rule, rate: float = 2) -> Threshold:
    """Apply `rule`; `rate` is the percentage that false-rejects and misses allow.

    Examples
    --------
    >>> choose_threshold(Calibration(good=(1, 2), defective=(4, 9)), "paper").value
    3.0
    """
    good, bad = np.sort(calibration.good), np.sort(calibration.defective)
    if rule not in get_args(Rule) or not 0 <= rate < 100:
        raise UsageError(f"The rule is one of {', '.join(get_args(Rule))}; the rate 0 to 99.9.")
    if not good.size or not (bad.size or rule in GOOD_ALONE_RULES):
        kind = "defective" if good.size else "good"
        raise UsageError(f"The rule '{rule}' needs scores of {kind} images, and there are none.")
    log_odds = evidence(good)
    if rule == "false-rejects":  # the excess is only an estimate, so it stays as a margin
        return Threshold(value=_score(_bound(log_odds, rate / 100)), rule=rule, rate=rate)
    if rule == "balanced" and bad.size < _FEWEST_DEFECTS:
        bound, usual = _bound(log_odds, rate / 100), _usual(log_odds, _LENIENCE * rate / 100)
        # Where good scores lie close together, the whole excess would reject most of them.
        value = _score(min(bound, max(bound - calibration.excess, usual)))
        return Threshold(value=_capped(value, usual, calibration), rule=rule, rate=rate)
    if rule == "misses":
        value = _score(-_bound(-evidence(bad)[::-1], rate / 100) - calibration.excess)
        return Threshold(value=value, rule=rule, rate=rate)
    if rule == "balanced":
        value, usual = _balanced(good, bad, calibration.excess), _bound(log_odds, _MOST_ABOVE)
        return Threshold(value=_capped(value, usual, calibration), rule=rule)
    place = {"paper": _paper, "f1": _best_f1, "youden": _youden}[rule]
    return Threshold(value=place(good, bad), rule=rule)


def choose_again(header: Header, rule: Rule, rate: float = 2) -> Threshold:
    """Apply another rule to a model's stored scores."""
    if rule in RATE_RULES and header.layout.kind == "fcdd" and not header.calibration.held_out:
        raise UsageError(
            "This model knows only the scores of images that it trained on, which promise no rate "
            f"on new ones. Train it again with the rule '{rule}', which holds some images out."
        )
    return choose_threshold(header.calibration, rule, rate)


def evidence(scores: Scores) -> Scores:
    """A score is −log P(good); this is the log odds of a defect, on which classes look normal."""
    scores = np.maximum(scores, 1e-30)
    return scores + np.log(-np.expm1(-scores))


def _score(log_odds: float) -> float:
    return float(np.logaddexp(0, log_odds))


def _bound(ascending: Scores, share: float) -> float:
    """A value that a new draw exceeds with a chance of at most `share`."""
    count = ascending.size
    # A new image is as likely to fall in any of the count + 1 gaps between those seen.
    rank = math.ceil((count + 1) * (1 - share) - 1e-9)
    if rank <= count:
        return float(ascending[rank - 1]) + 1e-6
    # Too few to tell: go on from the greatest, as the tail of Student's t would.
    chances = [count / (count + 1), 1 - max(share, 1e-3)]
    further = np.diff(scipy.special.stdtrit(max(count - 1, 2), chances))[0]
    spread = ascending.std(ddof=1) if count > 2 else 1
    return float(ascending[-1] + max(further, 0) * spread) + 1e-6


def _capped(value: float, usual: float, calibration: Calibration) -> float:
    """No higher than where the default FCDD's head sees a defect, unless more is `usual`.

    One of its nets fires at whatever is rare in its own fold, while their mean stays calm. Such
    scores, or defects that are all glaring, would set a threshold that fainter defects pass.
    """
    if not calibration.excess:  # other models' scores are not of one net, nor on this scale
        return value
    return min(value, _score(max(usual, _LIKELY_DEFECT)))


def _usual(ascending: Scores, share: float) -> float:
    """The log odds where good scores end, with no defects to go by."""
    if share < _MOST_ABOVE:
        return _bound(ascending, share)
    # Of a few images, the odd ones are like none that their net learnt from, and score as defects.
    odd = min(_ODD_IMAGES / max(ascending.size - 1, 1), 0.25)
    return min(_bound(ascending, _MOST_ABOVE), float(np.quantile(ascending, 1 - odd)) + 1e-6)


def _paper(good: Scores, bad: Scores) -> float:
    if good[-1] < bad[0]:
        return float(good[-1] + bad[0]) / 2
    return float(good.mean() + bad.mean()) / 2


def _balanced(good: Scores, bad: Scores, excess: float) -> float:
    """The least mean of the two error rates, with each score blurred so that margins count."""
    good, bad = evidence(good) - excess, evidence(bad) - excess
    gap = abs(np.median(bad) - np.median(good))
    # More scores need less blur, but none is surer than the excess that was taken off it.
    blur = max(0.4 * gap / math.sqrt(good.size + bad.size), excess, 1e-3)
    candidates = np.linspace(np.median(good), max(good[-1], np.median(bad)), 512)[:, None]
    step = scipy.special.expit
    errors = step((good - candidates) / blur).mean(1) + step((candidates - bad) / blur).mean(1)
    return _score(candidates[errors.argmin(), 0])


def _cuts(good: Scores, bad: Scores) -> tuple[Scores, Scores, Scores]:
    """Every distinct way to cut, with its counts of false rejects and of defects caught."""
    values = np.unique(np.concatenate([[0], good, bad]))
    cuts = (values + np.append(values[1:], values[-1])) / 2
    rejected, caught = (s.size - np.searchsorted(s, cuts, side="right") for s in (good, bad))
    return cuts, rejected.astype(float), caught.astype(float)


def _best_f1(good: Scores, bad: Scores) -> float:
    cuts, rejected, caught = _cuts(good, bad)
    return float(cuts[np.argmax(2 * caught / (caught + rejected + bad.size))])


def _youden(good: Scores, bad: Scores) -> float:
    cuts, rejected, caught = _cuts(good, bad)
    return float(cuts[np.argmax(caught / bad.size - rejected / good.size)])
