"""PyTorch's recurrent layers as scans, over padded or packed sequences."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gradatim._torch.control import scan
from gradatim._torch.masks.counted import nonzero_static
from gradatim._torch.numbers import fail_unless

# A recurrent layer's next state, from its state, the input's part and the state's part.
Cell = Callable[[list[Tensor], Tensor, Tensor], list[Tensor]]


def lstm_cell(state: list[Tensor], from_input: Tensor, from_state: Tensor) -> list[Tensor]:
    i, f, g, o = (from_input + from_state).chunk(4, -1)
    memory = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    return [o.sigmoid() * memory.tanh(), memory]


def gru_cell(state: list[Tensor], from_input: Tensor, from_state: Tensor) -> list[Tensor]:
    (xr, xz, xn), (hr, hz, hn) = from_input.chunk(3, -1), from_state.chunk(3, -1)
    new = (xn + (xr + hr).sigmoid() * hn).tanh()
    return [new + (xz + hz).sigmoid() * (state[0] - new)]


def fused(cell: Cell, states: int) -> Callable[..., tuple[Tensor, ...]]:
    """The op that a cell's module runs on a GPU. Its last result is only for its own gradient."""

    def run(from_input: Tensor, from_state: Tensor, state: Tensor, *biases: Tensor | None) -> Any:
        parts = [from_input, from_state]
        for i, bias in enumerate(biases):
            parts[i] = parts[i] if bias is None else parts[i] + bias
        return *cell([state] * states, *parts), state.new_empty(0)

    return run


def recurrent_layer(
    cell: Cell,
    xs: Tensor,
    first: list[Tensor],
    weights: list[Tensor],
    has_biases: bool,
    reverse: bool,
    is_real: Tensor | None,
) -> Any:
    """Where `is_real` is false, a sequence keeps its state."""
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

    def masked_step(old: list[Tensor], inputs: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        x, moves = inputs
        new, y = step(old, x)
        return [torch.where(moves, a, b) for a, b in zip(new, old, strict=True)], y

    if is_real is None:
        return scan(step, first, xs, reverse=reverse)
    return scan(masked_step, first, [xs, is_real.unsqueeze(-1)], reverse=reverse)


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
        is_real: Tensor | None = None,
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
                    cell,
                    xs,
                    [state[i] for state in states],
                    own,
                    has_biases,
                    direction == 1,
                    is_real,
                )
                lasts.append(last)
                outputs.append(ys)
            xs = torch.cat(outputs, -1) if bidirectional else outputs[0]
        return xs.transpose(0, 1) if batch_first else xs, *map(
            torch.stack, zip(*lasts, strict=True)
        )

    return run


def is_within(counts: Tensor, extent: int) -> Tensor:
    """A row for each count, whose first so many elements are true."""
    return torch.arange(extent, device=counts.device) < counts.unsqueeze(1)


def packed(padded: Tensor, is_real: Tensor, count: int) -> Tensor:
    places = nonzero_static(is_real.flatten(), size=count)[:, 0]
    return padded.flatten(0, 1).index_select(0, places.to(padded.device))


def unpacked(rows: Tensor, is_real: Tensor, padding: float = 0) -> Tensor:
    padded = rows.new_full((*is_real.shape, *rows.shape[1:]), padding)
    return padded.index_put([is_real.to(rows.device)], rows)


def pack_padded(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """It reads only the longest length and their sum, which decide its shapes."""
    x = x.transpose(0, 1) if batch_first else x
    if lengths.shape != x.shape[1:2]:
        raise RuntimeError(f"expected {x.shape[1]} lengths, but got {list(lengths.shape)}")
    fail_unless(
        (lengths.diff() <= 0).all() & ((lengths > 0) & (lengths <= len(x))).all(),
        f"the lengths of a packed sequence must be from 1 to {len(x)}, and descend unless "
        "enforce_sorted=False",
    )
    is_real = is_within(lengths, int(lengths[0])).T
    return packed(x[: len(is_real)], is_real, int(lengths.sum())), is_real.sum(1)


def pad_packed(
    rows: Tensor, batch_sizes: Tensor, batch_first: bool, padding: float, total_length: int
) -> tuple[Tensor, Tensor]:
    sizes = functional.pad(batch_sizes, (0, max(total_length - len(batch_sizes), 0)))
    is_real = is_within(sizes, int(batch_sizes[0]))
    padded = unpacked(rows, is_real, padding)
    return padded.transpose(0, 1) if batch_first else padded, is_real.sum(0)


def recurrent_packed(cell: Cell) -> Callable[..., tuple[Tensor, ...]]:
    def run(rows: Tensor, batch_sizes: Tensor, first: Any, *settings: Any) -> tuple[Tensor, ...]:
        batch = (first if isinstance(first, Tensor) else first[0]).shape[1]
        is_real = is_within(batch_sizes, batch).to(rows.device)
        ys, *lasts = recurrent(cell)(unpacked(rows, is_real), first, *settings, False, is_real)
        return packed(ys, is_real, len(rows)), *lasts

    return run


CELLS: dict[str, Cell] = {
    "lstm": lstm_cell,
    "gru": gru_cell,
    "rnn_tanh": lambda _, a, b: [(a + b).tanh()],
    "rnn_relu": lambda _, a, b: [(a + b).relu()],
}
RECURRENT: dict[str, Callable[..., Any]] = {
    **{f"{name}.input": recurrent(cell) for name, cell in CELLS.items()},
    **{f"{name}.data": recurrent_packed(cell) for name, cell in CELLS.items()},
    "_thnn_fused_lstm_cell.default": fused(lstm_cell, 2),
    "_thnn_fused_gru_cell.default": fused(gru_cell, 1),
    "_pack_padded_sequence.default": pack_padded,
    "_pad_packed_sequence.default": pad_packed,
}
