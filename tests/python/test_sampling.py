"""Random ops draw from the right distributions, and reparameterized ones have their gradients."""

import gradatim
import torch
from torch import distributions
from torch.nn import functional

COUNT = 20_000


def in_a_step(function, *values):
    """What the function gives, and the gradients of its sum."""
    torch.manual_seed(0)
    model = torch.nn.ParameterList([torch.as_tensor(value).clone() for value in values])

    def loss():
        result = function(*model)
        return result.sum() + sum(0 * value.sum() for value in model), result

    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)
    _, result = gradatim.training_step(model, optimizer, loss_fn=loss)()
    return result, [optimizer.state[value]["momentum_buffer"] for value in model]


def assert_frequencies(sample, probabilities):
    counts = torch.bincount(sample.long(), minlength=len(probabilities))
    expected = torch.as_tensor(probabilities) * len(sample)
    assert len(counts) == len(expected)
    assert ((counts - expected).abs() <= 4.5 * expected.sqrt() + (expected > 0)).all()


def assert_same_distributions(ours, theirs):
    """Of each column, by the test of Kolmogorov and Smirnov at a level of 1e-4."""
    ours, theirs = (x.T.sort().values.contiguous() for x in (ours, theirs))
    count = ours.shape[1]
    gaps = torch.searchsorted(theirs, ours) - torch.arange(count)
    assert gaps.abs().max() < 3.2 * count**0.5


def test_choices_follow_their_weights():
    def choose(weights):
        rows = weights.expand(COUNT, 4)
        gumbel = functional.gumbel_softmax(rows.log().detach(), hard=True).argmax(1)
        categorical = distributions.Categorical(weights).sample((COUNT,))
        pairs = torch.multinomial(rows, 2)
        return torch.stack([gumbel, categorical, *pairs.T, torch.randperm(COUNT)])

    (*firsts, second, order), _ = in_a_step(choose, [1.0, 0, 2, 5])
    for first in firsts:
        assert_frequencies(first, [1 / 8, 0, 2 / 8, 5 / 8])
    assert_frequencies(second, [1 / 24 + 5 / 24, 0, 1 / 28 + 5 / 12, 5 / 56 + 5 / 24])
    assert (second != firsts[-1]).all()
    assert order.sort().values.tolist() == list(range(COUNT))
    assert_same_distributions(*order.view(2, -1, 1))


def test_poisson_samples():
    rates = [0, 0.3, 9.9, 10, 47.5, 3000]
    samples, _ = in_a_step(lambda rate: torch.poisson(rate.expand(COUNT, -1)), rates)
    for rate, sample in zip(rates, samples.T, strict=True):
        counts = torch.arange(2 * int(rate) + 20, dtype=torch.float64)
        assert_frequencies(
            sample, distributions.Poisson(counts.new_tensor(rate)).log_prob(counts).exp()
        )


def test_gamma_samples_and_gradients():
    a = torch.tensor([0.2, 0.9, 1, 4.5, 1e4]).repeat(COUNT // 4, 1)
    samples, (slopes,) = in_a_step(lambda a: distributions.Gamma(a, 1.0).rsample(), a)
    assert_same_distributions(samples, distributions.Gamma(a, 1.0).sample())
    # PyTorch's derivatives are approximations.
    torch.testing.assert_close(slopes, torch._standard_gamma_grad(a, samples), rtol=5e-3, atol=0)


def test_beta_samples_and_gradients():
    shapes = torch.tensor([[0.3, 1, 2, 30, 0.5], [0.8, 1, 5, 2, 40]], dtype=torch.float64)
    a, b = (side.repeat(COUNT // 4, 1) for side in shapes)
    x, slopes = in_a_step(lambda a, b: distributions.Beta(a, b).rsample(), a, b)
    assert_same_distributions(x, distributions.Beta(a, b).sample())
    by_a = torch._dirichlet_grad(x, a, a + b) * (1 - x)
    by_b = torch._dirichlet_grad(1 - x, b, a + b) * -x
    torch.testing.assert_close(slopes, [by_a, by_b], rtol=2e-2, atol=1e-6)


def test_rrelu_draws_slopes_for_negative_elements():
    x = torch.tensor([-2.0, 3]).repeat(COUNT // 4, 1)
    y, (slopes,) = in_a_step(lambda x: functional.rrelu(x, 0.1, 0.5, training=True), x)
    torch.testing.assert_close(y, x * slopes)
    assert (slopes[:, 1] == 1).all()
    assert_same_distributions(slopes[:, :1], torch.empty(len(x), 1).uniform_(0.1, 0.5))
