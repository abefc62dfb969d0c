import pytest
import torch

from benchmarl.ops import mixing, policy_gradient, reductions


@pytest.mark.parametrize(
    ("kind", "expected"), [("l1", [0.5, 3]), ("l2", [0.25, 9]), ("smooth_l1", [0.125, 2.5])]
)
def test_distances(kind, expected):
    assert (
        reductions.distance(torch.tensor([0.5, -3.0]), torch.zeros(()), kind).tolist() == expected
    )


def test_weighted_mean_ignores_what_has_no_weight():
    terms = torch.tensor([1.0, 5.0, torch.nan])
    assert reductions.weighted_mean(terms, torch.tensor([3.0, 1.0, 0.0])) == 2
    assert reductions.weighted_mean(terms, torch.zeros(3)) == 0
    assert reductions.weighted_mean(terms[:2], None) == 3


def test_mean_over_agents_counts_the_absent_as_zero():
    values = torch.tensor([[1.0], [5.0], [torch.inf]]).expand(2, 3, 1)
    present = torch.tensor([[True, True, False], [False, False, False]])
    assert reductions.mean_over_agents(values, present).tolist() == [[2.0], [0.0]]


def test_standardised_by_the_weighted_moments():
    values, weight = torch.tensor([1.0, 5.0, 7.0]), torch.tensor([1.0, 1.0, 0.0])
    assert reductions.standardised(values, weight).tolist() == [-1, 1, 2]


def test_explained_variance():
    target = torch.tensor([0.0, 2.0])
    assert reductions.explained_variance(target + 7, target, None) == 1
    assert reductions.explained_variance(target / 2, target, None) == pytest.approx(0.75)
    assert reductions.explained_variance(target, torch.ones(2), None).isfinite()


def test_clipping_removes_only_the_gain_from_moving_too_far():
    ratio, advantage = torch.tensor([2.0, 0.25, 2.0, 0.25]), torch.tensor([1.0, 1.0, -1.0, -1.0])
    gain = policy_gradient.clipped_surrogate(ratio, advantage, epsilon=0.5)
    assert gain.tolist() == [1.5, 0.25, -2.0, -0.5]


def test_monotonic_mix_takes_absolute_weights():
    # hidden = elu([1*2 + 3*1 - 1, 1*0 + 3*1 - 4]) = [4, 1/e - 1]
    mixed = mixing.monotonic_mix(
        torch.tensor([[1.0], [3.0]]),
        hidden_weight=torch.tensor([[-2.0, 0.0], [1.0, -1.0]]),
        hidden_bias=torch.tensor([-1.0, -4.0]),
        weight=torch.tensor([-0.5, 1.0]),
        bias=torch.tensor([10.0]),
    )
    assert mixed.item() == pytest.approx(2 + (1 / torch.e - 1) + 10)


def test_ratio_never_overflows():
    ratio = policy_gradient.probability_ratio(torch.tensor([0.0, 1e9]), torch.zeros(2))
    assert ratio[0] == 1
    assert ratio.isfinite().all()


def test_effective_sample_share():
    assert policy_gradient.effective_sample_share(torch.full((4,), 3.0), None) == 1
    assert policy_gradient.effective_sample_share(torch.tensor([1.0, 0, 0, 0]), None) == 0.25
