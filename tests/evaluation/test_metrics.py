import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference
from support import save

import napari_fcdd as nf
from napari_fcdd.data.images import read_image
from napari_fcdd.data.regions import Region
from napari_fcdd.evaluation import localisation, metrics
from napari_fcdd.evaluation.intervals import wilson
from napari_fcdd.evaluation.thresholds import choose_threshold
from napari_fcdd.header import Calibration

scores = st.lists(st.integers(1, 40).map(lambda n: n / 8), min_size=1, max_size=20)


def threshold(good, bad, rule, rate=2):
    return choose_threshold(Calibration(good=good, defective=bad), rule, rate).value


def test_both_branches_of_the_papers_rule():
    assert threshold([0.1, 0.4], [0.8, 3], "paper") == pytest.approx(0.6)
    assert threshold([0.1, 0.9], [0.8, 3], "paper") == pytest.approx((0.5 + 1.9) / 2)


@given(scores, scores)
def test_f1_and_youden_reach_scikit_learns_best(good, bad):
    truth, values = [0] * len(good) + [1] * len(bad), np.array(good + bad)
    precision, recall, _ = reference.precision_recall_curve(truth, values)
    best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
    assert reference.f1_score(truth, values > threshold(good, bad, "f1")) == pytest.approx(best)
    fpr, tpr, _ = reference.roc_curve(truth, values)
    reached = reference.balanced_accuracy_score(truth, values > threshold(good, bad, "youden"))
    assert 2 * reached - 1 == pytest.approx(np.max(tpr - fpr))


@given(scores, scores, st.floats(0, 60))
def test_rate_rules_hold_on_their_own_scores(good, bad, rate):
    assert np.mean(np.array(good) > threshold(good, bad, "false-rejects", rate)) <= rate / 100
    assert np.mean(np.array(bad) <= threshold(good, bad, "misses", rate)) <= rate / 100


@pytest.mark.parametrize("count", [10, 100])
def test_the_false_reject_rate_holds_on_new_scores(count):
    rng = np.random.default_rng(0)
    draws = np.exp(rng.normal(-3, 1, (300, count + 200)))
    rates = [
        np.mean(d[count:] > threshold(d[:count].tolist(), [], "false-rejects", 5)) for d in draws
    ]
    assert 0.02 < np.mean(rates) < 0.06


def test_the_balanced_rule_lands_in_the_gap():
    assert 0.5 < threshold([0.01, 0.02, 0.1], [5, 6, 9], "balanced") < 3


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abc")), min_size=1))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_classification_equals_scikit_learns(pairs):
    truth, verdicts = zip(*pairs, strict=True)
    ours = metrics.classification(truth, verdicts, "abc")
    assert ours["accuracy"] == reference.accuracy_score(truth, verdicts)
    assert ours["balanced_accuracy"] == pytest.approx(
        reference.balanced_accuracy_score(truth, verdicts)
    )
    theirs = reference.precision_recall_fscore_support(
        truth, verdicts, labels=list("abc"), average=None, zero_division=np.nan
    )
    for key, values in zip(("precision", "recall", "f1"), theirs, strict=False):
        np.testing.assert_allclose(
            np.array([ours["per_class"][c][key] for c in "abc"], float), values
        )


def test_detection_equals_a_hand_calculation():
    figures = metrics.detection([1, 1, 1, 0, 0], [1, 1, 0, 1, 0], [9, 8, 2, 3, 1])
    expected = {"caught": 2, "rejected": 1, "precision": 2 / 3, "tpr": 2 / 3, "fnr": 1 / 3}
    expected |= {"tnr": 0.5, "fpr": 0.5, "f1": 2 / 3, "auroc": 5 / 6, "average_precision": 11 / 12}
    assert {key: figures[key] for key in expected} == pytest.approx(expected)
    assert wilson(37, 40) == pytest.approx((0.8014, 0.9742), abs=1e-4)


def test_an_empty_class_gives_no_figure_instead_of_a_wrong_one():
    figures = metrics.detection([0, 0], [0, 0], [1, 2])
    assert [figures[key] for key in ("recall", "precision", "auroc", "recall_interval")] == [
        None
    ] * 4
    assert figures["tnr"] == 1


def test_regression_equals_a_hand_calculation_with_a_zero_target():
    assert metrics.regression([0, 2, 4], [1, 3, 3]) == pytest.approx(
        {"mse": 1, "mae": 1, "mape": 0.375, "mean_accuracy": 0.625, "zero_targets": 1, "r2": 5 / 8}
    )
    all_zero = metrics.regression([0, 0], [1, 1])
    assert (all_zero["mape"], all_zero["r2"]) == (None, None)


def test_pixel_ap_equals_scikit_learns():
    rng = np.random.default_rng(0)
    masks = rng.random((3, 50, 50)) < [[[0.1]], [[0.02]], [[0]]]
    heats = (rng.random(masks.shape) + 0.5 * masks).astype(np.float32)
    ranking = localisation.PixelRanking()
    for heat, mask in zip(heats, masks, strict=True):
        ranking.add(heat, mask if mask.any() else None)
    expected = reference.average_precision_score(masks.ravel(), heats.ravel())
    assert ranking.average_precision() == pytest.approx(expected, abs=2e-3)


def test_defects_are_counted_by_size():
    mask, heat = np.zeros((200, 200), bool), np.zeros((200, 200), np.float32)
    mask[10:12, 10:12] = mask[100:120, 100:120] = True
    heat[100, 135], heat[110, 110] = 3, 1
    tally = localisation.Localisation()
    tally.add(
        heat, mask, [Region((100, 135, 101, 136), 1, 1, 3, None, None, np.ones((1, 1), bool))]
    )
    assert tally.figures()["found_by_size"] == {
        "under 100 px": {"found": 0, "of": 1},
        "100 to 999 px": {"found": 1, "of": 1},
    }
    assert localisation.peak_hit(heat, mask)
    assert not localisation.peak_hit(np.roll(heat, 1, axis=1), mask)
    assert localisation.mass_inside(heat, mask) == 0.25


def test_training_images_are_recognised_by_content_and_left_out(fcdd, parts, tmp_path):
    shutil.copytree(parts / "test", tmp_path / "d")
    save(
        tmp_path / "d/good/renamed.bmp",
        read_image(parts / "train/good/synthetic_00.png").pixels[..., 0],
    )
    evaluation = nf.evaluate(fcdd, tmp_path / "d")
    assert (evaluation.metrics["images"], evaluation.metrics["trained_on"]) == (8, 1)
    assert evaluation.headline()[0].startswith(
        "Caught 4 of 4 defective parts (100.0%; 95% interval 51.0%"
    )
    with pytest.raises(nf.InputError, match="trained on all 16"):
        nf.evaluate(fcdd, parts / "train")


def test_the_report_stands_alone_and_keeps_names_as_text(fcdd, parts, tmp_path):
    name = "<img src=x> $a^$"
    evaluation = nf.evaluate(
        fcdd.with_threshold(1e6), {"good": parts / "test/good", name: parts / "test/defective"}
    )
    nf.write_report(evaluation, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "Caught 0 of 4" in page
    assert "Worst misses" in page
    assert name not in page
    sources = re.findall(r"<(?:img|script|link)[^>]*?(?:src|href)=\"?(.{11})", page)
    assert sources == ["data:image/"] * 8


@given(scores, scores)
def test_scores_that_run_high_lower_the_threshold_but_never_risk_more_false_rejects(good, bad):
    high = Calibration(good=good, defective=bad, excess=np.log(2))
    for rule, share in {"misses": 0.5, "false-rejects": 1, "paper": 1}.items():
        odds = np.expm1([choose_threshold(high, rule).value, threshold(good, bad, rule)])
        assert odds[0] == pytest.approx(share * odds[1])


@pytest.mark.parametrize(
    ("shift", "expected"),
    [(-20, -20 + 9.8 - 0.75), (-8.03, 1), (0, 9)],
    ids=["calm: above 98%, less the excess", "between: a likely defect", "restless: above 90%"],
)
def test_without_defects_one_nets_highest_scores_do_not_set_the_threshold(shift, expected):
    good = np.logaddexp(0, shift + np.arange(1, 100) / 10).tolist()
    chosen = choose_threshold(Calibration(good=good, excess=0.75), "balanced")
    assert chosen.rule == "balanced"
    assert np.log(np.expm1(chosen.value)) == pytest.approx(expected, abs=1e-4)


def test_good_scores_that_lie_close_together_are_not_rejected_for_the_excess():
    good = np.logaddexp(0, -5 + np.arange(1, 100) / 1000)
    value = choose_threshold(Calibration(good=good.tolist(), excess=0.75), "balanced").value
    assert sum(good > value) == 9


@given(scores, st.floats(0, 60))
def test_without_defects_the_balanced_rule_never_misses_more_than_the_rate_rule(good, rate):
    strict = threshold(good, [], "false-rejects", rate)
    assert threshold(good, [], "balanced", rate) == strict
    value = choose_threshold(Calibration(good=good, excess=0.75), "balanced", rate).value
    assert value <= strict
    odd = 2 if rate >= 2 and len(good) < 20 else 0
    assert sum(np.array(good) > value) <= max(odd, max(rate, min(5 * rate, 10)) / 100 * len(good))


@pytest.mark.parametrize(
    ("log_odds", "expected"),
    [([2, 3, 4, 5, 16], 5), ([2, 2, 2, 3, 3, 3, 4, 5, 9, 16], 5), ([-9, -8, -7, -6, 16], 1)],
)
def test_of_a_few_good_images_the_odd_ones_do_not_set_the_threshold(log_odds, expected):
    scores = Calibration(good=np.logaddexp(0, log_odds).tolist(), excess=0.75)
    usual, lenient = (choose_threshold(scores, "balanced", rate).value for rate in (2, 1))
    assert np.log(np.expm1(usual)) == pytest.approx(expected, abs=1e-4)
    assert lenient > 16


def test_glaring_defects_leave_an_fcdds_threshold_low_enough_for_faint_ones():
    good, bad = (np.logaddexp(0, at + np.arange(20) / 20).tolist() for at in (-4, 20))
    value = choose_threshold(Calibration(good=good, defective=bad, excess=0.75), "balanced").value
    assert np.log(np.expm1(value)) == pytest.approx(1)
    assert threshold(good, bad, "balanced") > 7  # as for a CNN


def test_the_balanced_rule_takes_off_the_excess():
    good, bad = (np.logaddexp(0, log_odds).tolist() for log_odds in ([-3, -2, -1], [3, 4, 5]))
    value = choose_threshold(Calibration(good=good, defective=bad, excess=0.5), "balanced").value
    assert np.log(np.expm1(value)) == pytest.approx(1 - 0.5, abs=0.01)
