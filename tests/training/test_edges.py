import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from napari_fcdd.training.losses import order_loss
from napari_fcdd.training.pieces import Labels
from napari_fcdd.training.pools import edge_pairs


def test_the_order_loss_equals_a_hand_calculation():
    """Defects that are 80% and 20% likely have odds in the ratio 16 to 1."""
    likely, unlikely = -torch.tensor([0.2, 0.8]).log()
    assert order_loss(likely, unlikely) == pytest.approx(math.log(1 + math.e**2 / 16))
    assert order_loss(unlikely, likely) == pytest.approx(math.log(1 + math.e**2 * 16))


def test_the_order_loss_has_a_gradient_at_the_extremes():
    anomaly = torch.tensor([0, 1e-20, 1e4], requires_grad=True)
    order_loss(anomaly[:, None], anomaly).sum().backward()
    assert anomaly.grad.isfinite().all()


def drawn(labels):
    torch.manual_seed(0)
    width = labels.defect.shape[1]
    return {tuple(divmod(c, width) for c in pair) for pair in edge_pairs(labels, 500).tolist()}


def test_a_speck_is_paired_with_each_neighbour_that_is_judged():
    defect = torch.zeros(5, 6)
    defect[1, 2] = 0.5
    judged = (torch.arange(6) != 3).expand(5, 6)
    labels = Labels(defect, (defect == 0) & judged, torch.zeros(5, 6, dtype=torch.bool), judged)
    neighbours = (0, 1), (0, 2), (1, 1), (2, 1), (2, 2)
    assert drawn(labels) == {((1, 2), cell) for cell in neighbours}


def test_a_stroke_on_an_unfinished_image_does_not_say_where_the_defect_ends():
    defect = torch.zeros(5, 6)
    defect[2, 1:4] = 1
    assert drawn(Labels.of(defect, torch.zeros(5, 6, dtype=torch.bool))) == set()


@given(
    arrays("f4", st.tuples(*[st.integers(1, 9)] * 2), elements=st.sampled_from([0, 0.125, 0.5, 1]))
)
def test_every_pair_is_of_neighbours_and_the_first_holds_far_more_defect(cover):
    defect = torch.from_numpy(cover)
    for hot, cold in drawn(Labels.of(defect, defect == 0)):
        assert 0 < math.dist(hot, cold) < 2
        assert cover[hot] > 2 * cover[cold]
