"""What labels and boxes teach, which do not say exactly where the defect is."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import draw
from support import SHAPE, save, train_briefly

from napari_fcdd.data.geometry import Geometry, Grid
from napari_fcdd.demo import fibres
from napari_fcdd.training.cell_head import _losses
from napari_fcdd.training.pieces import Labels, Piece
from napari_fcdd.training.pools import MARKED, are_boxes
from napari_fcdd.training.reliance import reliance

SIDE = 256
corners, lengths = st.integers(0, 120), st.integers(32, 130)


def on_cells(*shapes):
    mask = np.zeros((SIDE, SIDE), bool)
    for shape in shapes:
        mask[*shape] = True
    geometry = Geometry(mask.shape, (0, 0, SIDE, SIDE), mask.shape, Grid(8))
    return torch.from_numpy(geometry.coverage(mask, (SIDE // 8, SIDE // 8)))


@given(corners, corners, lengths, lengths)
def test_a_rectangle_is_a_box_and_the_ellipse_inside_it_is_not(top, left, height, width):
    assert are_boxes([on_cells(draw.rectangle((top, left), extent=(height, width)))])
    ellipse = draw.ellipse(top + height / 2, left + width / 2, height / 2, width / 2)
    assert not are_boxes([on_cells(ellipse)])


def test_specks_and_level_hairlines_say_nothing_of_how_masks_were_drawn():
    thin = on_cells(draw.rectangle((9, 9), extent=(6, 6)), draw.rectangle((99, 9), extent=(5, 200)))
    box = on_cells(draw.rectangle((9, 9), extent=(60, 60)))
    assert not are_boxes([thin, on_cells()])
    assert are_boxes([thin, thin, box])
    assert not are_boxes([box, on_cells(draw.disk((99, 99), 30))])


def test_the_member_that_is_blind_to_an_image_chooses_its_defect():
    """The others would rather blame the second cell, which they have learnt by heart."""
    chances = torch.tensor([[[0.5, 0.2, 0.1, 0.25], [0.9, 0.9, 0.05, 0.9]]])
    learners = torch.tensor([[True, True, False, True]])
    losses = _losses(MARKED, -(1 - chances).log(), learners)
    assert losses[0].tolist() == pytest.approx([math.log(n) for n in (2, 5, 10, 4)])


def test_a_noisier_camera_for_the_defective_photos_does_not_make_noise_a_defect(tmp_path):
    def noisy(seed, defects):
        grainy = np.random.default_rng(seed).normal(fibres(seed, defects, SHAPE)[0], 12)
        return grainy.clip(0, 255).astype(np.uint8)

    for seed in range(12):
        save(tmp_path / f"good/{seed}.png", fibres(seed, 0, SHAPE)[0])
        save(tmp_path / f"bad/{seed}.png", noisy(100 + seed, 1))
    model = train_briefly(tmp_path)
    verdicts = [model.predict(noisy(seed, n)).verdict for n in (0, 1) for seed in range(200, 206)]
    assert verdicts == 6 * ["good"] + 6 * ["defect"]


@pytest.mark.parametrize(
    ("marked", "labelled", "expected"),
    [
        (0, 0, (1, 0.25)),
        (5, 0, (1, 0.25)),
        (0, 25, (1, 0.625)),
        (10, 0, (0.5, 0.25)),
        (5, 25, (0.5, 0.625)),
        (0, 400, (0.2, 1)),
    ],
)
def test_synthetic_defects_give_way_to_real_ones_and_labels_count_more_when_many(
    marked, labelled, expected
):
    def blocks(number, cover):
        labels = Labels.of(torch.full((2, 2), cover), torch.zeros(2, 2, dtype=torch.bool))
        item = SimpleNamespace(fingerprint=number)
        return 3 * [Piece(number, None, labels, item, number, hidden=not cover)]

    covers = [1.0] * marked + [0.0] * labelled
    pieces = [piece for n, cover in enumerate(covers) for piece in blocks(n, cover)]
    assert reliance(pieces) == pytest.approx(expected)
