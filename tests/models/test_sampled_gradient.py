import pytest
import torch

from napari_fcdd.models.sampled_gradient import SampledGradient


def gradients(linear, rows, pull):
    weight, bias = torch.ones(12, 5, requires_grad=True), torch.zeros(5, requires_grad=True)
    return torch.autograd.grad((linear(rows, weight, bias) * pull).sum(), (weight, bias))


def plain(rows, weight, bias):
    return rows @ weight + bias


@pytest.fixture
def rows():
    torch.manual_seed(0)
    return torch.randn(3000, 12)


@pytest.mark.parametrize("teaching", [0, 1, 100])
def test_it_is_exact_where_few_rows_teach_anything(rows, teaching):
    pull = (1 + torch.rand(3000, 5)) * (torch.arange(3000) < teaching)[:, None]
    found, expected = (gradients(linear, rows, pull) for linear in (SampledGradient.apply, plain))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_with_many_rows_it_is_right_on_average(rows):
    pull = rows[:, :5] * torch.randn(3000, 1).exp()
    expected = gradients(plain, rows, pull)[0]
    draws = torch.stack([gradients(SampledGradient.apply, rows, pull)[0] for _ in range(400)])
    assert (draws.mean(dim=0) - expected).norm() < 0.01 * expected.norm()
    assert 0.01 < (draws[0] - expected).norm() / expected.norm() < 0.2
