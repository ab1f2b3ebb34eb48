import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import read_rows, train_briefly

import napari_fcdd as nf
from napari_fcdd.models.cores import side_by_side
from napari_fcdd.models.device import device

pytestmark = pytest.mark.skipif(device().type != "cpu", reason="a GPU takes one item at a time")


@pytest.fixture(autouse=True, scope="module")
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@given(st.lists(st.booleans(), max_size=12))
def test_results_keep_their_order_and_a_large_item_has_every_thread(small):
    def work(number):
        return number, torch.get_num_threads()

    results = side_by_side(work, range(len(small)), small.__getitem__)
    assert list(results) == [(number, 1 if own else 2) for number, own in enumerate(small)]


def test_small_items_overlap_and_few_are_taken_ahead():
    both, items = threading.Barrier(2, timeout=30), iter(range(100))
    results = side_by_side(lambda number: number > 1 or both.wait(), items, lambda _: True)
    assert {next(results), next(results)} == {0, 1}
    assert next(items) <= 4
    results.close()


def test_a_failure_reaches_the_caller_and_the_threads_are_given_back():
    with pytest.raises(ZeroDivisionError):
        list(side_by_side(lambda number: 1 / number, [1, 0, 2], lambda _: True))
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == 2


@pytest.mark.parametrize("kind", ["fcdd", "cnn"])
def test_a_batch_scores_as_single_predictions_do(kind, request, parts, tmp_path):
    model = request.getfixturevalue(kind)
    nf.predict_files(model, parts / "test", tmp_path)
    for name, row in read_rows(tmp_path / "results.csv").items():
        alone = model.predict(parts / "test" / name).score
        assert float(row["score"]) == pytest.approx(alone, rel=1e-3, abs=1e-5)


def test_an_evaluation_gives_each_image_its_own_score(fcdd, parts, tmp_path):
    data = shutil.copytree(parts / "test", tmp_path / "data")
    shutil.copy(min((parts / "train/good").iterdir()), data / "good/0 seen.png")
    (data / "good/1 broken.png").write_bytes(b"not a picture")
    evaluation = nf.evaluate(fcdd, data)
    assert [evaluation.metrics[key] for key in ("images", "trained_on", "errors")] == [8, 1, 1]
    for case in evaluation.cases:
        alone = fcdd.predict(case.sample.path).score
        assert case.result.score == pytest.approx(alone, rel=1e-3, abs=1e-5)


def test_training_side_by_side_finds_the_same_features_and_repeats(
    fcdd, parts, tmp_path, monkeypatch
):
    monkeypatch.setenv("NAPARI_FCDD_CACHE", str(tmp_path))
    again = train_briefly(parts / "train", 8, epochs=1)
    np.testing.assert_allclose(again.exemplars, fcdd.exemplars, atol=1e-5)
    assert train_briefly(parts / "train", 8, epochs=1).header.held_out == again.header.held_out
