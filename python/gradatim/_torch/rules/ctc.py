"""Connectionist temporal classification, by the forward recursion of Graves et al. (2006)."""

import math

from gradatim import _C
from gradatim._C import Tensor, where
from gradatim._torch.rules.custom_gradients import with_derivatives
from gradatim._torch.rules.table import MEAN, flat, positions, reduced

# The logarithm of an impossible path. With minus infinity, its gradient would be NaN.
IMPOSSIBLE = -1e30


def column(x: Tensor) -> Tensor:
    return _C.reshape(x, [x.shape[0], 1])


def shifted(x: Tensor, by: int, fill: float) -> Tensor:
    """Each row, moved towards its end."""
    return _C.slice(_C.pad(x, 1, by, 0, fill), 1, 0, x.shape[1], 1)


def states_of(targets: Tensor, lengths: Tensor, longest: int, blank: int) -> Tensor:
    """The class of each state: a row has its labels, with blanks between them and at both ends."""
    batch = lengths.shape[0]
    if targets.rank == 2:
        starts, fits = _C.arange(batch) * targets.shape[1], lengths <= targets.shape[1]
    else:
        ends = _C.cumsum(lengths, 0)
        starts, fits = ends - lengths, ends <= targets.shape[0]
    _C.check(fits & (lengths >= 0), "ctc_loss: the target_lengths do not fit the targets")
    state = positions([batch, 2 * longest + 1], 1)
    is_label = _C.eq(state & 1, 1) & (state < 2 * column(lengths))
    # The blank goes before the labels, at position 0.
    table = _C.pad(flat(targets), 0, 1, 0, blank)
    return _C.take(table, where(is_label, 1 + column(starts) + _C.floor_divide(state, 2), 0), 0)


def log_likelihoods(
    log_probs: Tensor, is_active: Tensor, states: Tensor, target_lengths: Tensor
) -> Tensor:
    """Of all the paths that spell each row's labels."""
    # A path may skip the blank between two labels that differ.
    may_skip = _C.ne(states, shifted(states, 2, 0))

    def step(operands: list[Tensor]) -> list[Tensor]:
        alpha, emitted, active = operands
        paths = (
            alpha,
            shifted(alpha, 1, IMPOSSIBLE),
            where(may_skip, shifted(alpha, 2, IMPOSSIBLE), IMPOSSIBLE),
        )
        top = _C.stop_gradient(_C.maximum(_C.maximum(paths[0], paths[1]), paths[2]))
        stay, advance, skip = (_C.exp(path - top) for path in paths)
        return [where(active, top + _C.log(stay + advance + skip) + emitted, alpha)]

    state = positions(states.shape, 1)
    first = where(_C.eq(state, 0), 0, _C.full(states.shape, IMPOSSIBLE, log_probs.dtype))
    emissions = _C.gather(log_probs, 2, _C.reshape(states, [1, *states.shape]))
    emissions = where(emissions < IMPOSSIBLE, IMPOSSIBLE, emissions)
    (alpha,) = _C.scan(step, [first], [emissions, is_active], log_probs.shape[0], False)
    last = 2 * column(target_lengths)
    return flat(
        _C.logsumexp(where(_C.eq(state, last) | _C.eq(state, last - 1), alpha, IMPOSSIBLE), [1])
    )


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    longest: int,
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    """For log_probs[time, batch, classes], and no target of more than `longest` labels.

    The targets are padded rows, or one row of them all that may go on past the last.
    """
    steps, batch, _ = log_probs.shape
    _C.check(
        (input_lengths >= 0) & (input_lengths <= steps),
        f"ctc_loss: the input_lengths must be from 0 to {steps}",
    )
    is_active = positions([steps, batch, 1], 0) < column(input_lengths)
    log_probs = where(is_active, log_probs, 0)
    # A target that is longer than the input is impossible, and needs no states.
    states = states_of(targets, target_lengths, min(longest, steps), blank)
    losses = -log_likelihoods(log_probs, is_active, states, target_lengths)

    # PyTorch's gradient is that for the logits before a log_softmax, so it also has this term's.
    mass = flat(_C.sum(where(is_active, _C.exp(log_probs), 0), [0, 2]))
    is_impossible = losses > -IMPOSSIBLE / 2
    losses = with_derivatives(
        where(is_impossible, math.inf, losses),
        (
            losses + mass,
            where(is_impossible, 0 if zero_infinity else math.nan, _C.full([], 1, losses.dtype)),
        ),
    )
    if zero_infinity:
        losses = where(is_impossible, 0, losses)
    if reduction == MEAN:
        losses = losses / _C.maximum(target_lengths, 1)
    return reduced(losses, reduction)
