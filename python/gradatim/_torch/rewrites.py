"""Ops in terms of other ATen ops, where PyTorch's own decomposition would not serve."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradatim._torch.active import active
from gradatim._torch.batch_norm import BATCH_NORMS
from gradatim._torch.control import scan
from gradatim._torch.ctc import ctc_loss
from gradatim._torch.foreach import FOREACH
from gradatim._torch.masks.counted import COUNTED
from gradatim._torch.reads import SCALAR_READS
from gradatim._torch.rules.linalg import failure_of

# A recurrent layer's next state, from its state, the input's part and the state's part.
Cell = Callable[[list[Tensor], Tensor, Tensor], list[Tensor]]


def split_with_sizes(x: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    if sum(sizes) != x.shape[dim]:
        raise RuntimeError(f"the sizes {sizes} do not add up to the extent {x.shape[dim]}")
    return [
        x.narrow(dim, end - size, size) for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]


def unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, i) for i in range(x.shape[dim])]


def lift_fresh(x: Tensor) -> Tensor:
    """`torch.tensor(...)`. One number becomes part of the graph, and more stay an input."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        # `from_numpy` comes here too, and a write to its result goes to the array.
        if active.recorder and not x.untyped_storage().resizable():
            active.recorder.borrowed.append((x, x.numpy().tobytes()))
            return x
        number = x.item() if x.numel() == 1 else None
    return (
        x.clone() if number is None else torch.full(x.shape, number, dtype=x.dtype, device=x.device)
    )


def lstm_cell(state: list[Tensor], from_input: Tensor, from_state: Tensor) -> list[Tensor]:
    i, f, g, o = (from_input + from_state).chunk(4, -1)
    memory = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    return [o.sigmoid() * memory.tanh(), memory]


def gru_cell(state: list[Tensor], from_input: Tensor, from_state: Tensor) -> list[Tensor]:
    (xr, xz, xn), (hr, hz, hn) = from_input.chunk(3, -1), from_state.chunk(3, -1)
    new = (xn + (xr + hr).sigmoid() * hn).tanh()
    return [new + (xz + hz).sigmoid() * (state[0] - new)]


def recurrent_layer(
    cell: Cell,
    xs: Tensor,
    first: list[Tensor],
    weights: list[Tensor],
    has_biases: bool,
    reverse: bool,
) -> Any:
    w_input, w_state, *rest = weights
    b_input, b_state, *projection = rest if has_biases else [None, None, *rest]

    def step(state: list[Tensor], x: Tensor) -> tuple[list[Tensor], Tensor]:
        state = cell(
            state,
            functional.linear(x, w_input, b_input),
            functional.linear(state[0], w_state, b_state),
        )
        if projection:
            state[0] = functional.linear(state[0], projection[0])
        return state, state[0]

    return scan(step, first, xs, reverse=reverse)


def recurrent(cell: Cell) -> Callable[..., tuple[Tensor, ...]]:
    def run(
        xs: Tensor,
        first: Tensor | list[Tensor],
        weights: list[Tensor],
        has_biases: bool,
        layers: int,
        dropout: float,
        training: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        states = [first] if isinstance(first, Tensor) else first
        directions = 2 if bidirectional else 1
        count = len(weights) // (layers * directions)
        xs = xs.transpose(0, 1) if batch_first else xs
        lasts: list[list[Tensor]] = []
        for layer in range(layers):
            xs = functional.dropout(xs, dropout, training and layer > 0)
            outputs = []
            for direction in range(directions):
                i = len(lasts)
                own = weights[i * count : (i + 1) * count]
                last, ys = recurrent_layer(
                    cell, xs, [state[i] for state in states], own, has_biases, direction == 1
                )
                lasts.append(last)
                outputs.append(ys)
            xs = torch.cat(outputs, -1) if bidirectional else outputs[0]
        return xs.transpose(0, 1) if batch_first else xs, *map(
            torch.stack, zip(*lasts, strict=True)
        )

    return run


# Named as rules are. One that returns NotImplemented leaves those arguments to the rule.
REWRITES: dict[str, Callable[..., Any]] = {
    **SCALAR_READS,
    **FOREACH,
    **COUNTED,
    "split_with_sizes": split_with_sizes,
    "unbind.int": unbind,
    "lift_fresh": lift_fresh,
    **BATCH_NORMS,
    "ctc_loss": ctc_loss,
    "normal_": lambda x, *settings, **options: x.copy_(
        torch.ops.aten.normal_functional(x, *settings, **options)
    ),
    "bernoulli_": lambda x, p=0.5, **options: x.copy_(
        torch.bernoulli(torch.zeros_like(x, dtype=torch.float32) + p, **options)
    ),
    "_linalg_check_errors": lambda info, function, **_: torch._assert_async(
        (info == 0).all(), failure_of(function)
    ),
    "lstm.input": recurrent(lstm_cell),
    "gru.input": recurrent(gru_cell),
    "rnn_tanh.input": recurrent(lambda _, a, b: [(a + b).tanh()]),
    "rnn_relu.input": recurrent(lambda _, a, b: [(a + b).relu()]),
}
