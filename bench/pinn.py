"""Time a training step of a physics-informed network, beside PyTorch and JAX.

A small network learns Burgers' equation, so its loss holds first and second derivatives of its
output. Each framework takes those in every way that it can, and its best time counts. They take
turns in one process, so that a change in the machine's speed meets them alike.
"""

import argparse
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import gradatim
import jax
import jax.numpy as jnp
import numpy as np
import torch

from running import GRADATIM, duration, table, verdict

Step = Callable[[], float]
# From the network u and the points x and t, to u, du/dt, du/dx and d2u/dx2.
Derivatives = Callable[[Any, Any, Any], tuple[Any, Any, Any, Any]]

VISCOSITY = 0.01 / math.pi
RATE = 1e-3
TARGET = 3
# Steps whose losses are compared, and steps in one timing.
COMPARED = 10
TIMED = 100


def by_autograd(net: Any, x: torch.Tensor, t: torch.Tensor) -> tuple[Any, Any, Any, Any]:
    x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
    u = net(x, t)
    u_x, u_t = torch.autograd.grad(u.sum(), (x, t), create_graph=True)
    return u, u_t, u_x, torch.autograd.grad(u_x.sum(), x, create_graph=True)[0]


def in_reverse_mode(lib: Any, transforms: Any) -> Derivatives:
    def derivatives(net: Any, x: Any, t: Any) -> tuple[Any, Any, Any, Any]:
        def first(x: Any) -> tuple[Any, Any]:
            u, pull = transforms.vjp(net, x, t)
            u_x, u_t = pull(lib.ones_like(u))
            return u_x, (u, u_t)

        u_x, pull, (u, u_t) = transforms.vjp(first, x, has_aux=True)
        return u, u_t, u_x, pull(lib.ones_like(x))[0]

    return derivatives


def in_forward_mode(lib: Any, transforms: Any) -> Derivatives:
    def derivatives(net: Any, x: Any, t: Any) -> tuple[Any, Any, Any, Any]:
        def push(function: Any, at: Any) -> Any:
            return transforms.jvp(function, (at,), (lib.ones_like(at),))

        (u, u_x), (_, u_xx) = push(lambda x: push(lambda x: net(x, t), x), x)
        return u, push(lambda t: net(x, t), t)[1], u_x, u_xx

    return derivatives


TORCH_WAYS: dict[str, Derivatives] = {
    "autograd.grad": by_autograd,
    "vjp": in_reverse_mode(torch, torch.func),
    "jvp": in_forward_mode(torch, torch.func),
}
JAX_WAYS = {"vjp": in_reverse_mode(jnp, jax), "jvp": in_forward_mode(jnp, jax)}


@dataclass(frozen=True)
class Problem:
    # The weight and the bias of each layer.
    layers: list[tuple[Any, Any]]
    # x and t inside the domain; then x, t and u at the start and on the boundary.
    batch: tuple[Any, ...]


def make_problem(depth: int, width: int, points: int) -> Problem:
    random, known = np.random.default_rng(0), points // 10
    layers = [
        (random.normal(size=(outs, ins)) / ins**0.5, np.zeros(outs))
        for ins, outs in pairwise([2, *[width] * depth, 1])
    ]
    x, t = random.uniform(-1, 1, (points + known, 1)), random.uniform(0, 1, (points + known, 1))
    t[: known // 2], x[known // 2 : known] = 0, np.sign(x[known // 2 : known])
    batch = x[known:], t[known:], x[:known], t[:known], -np.sin(np.pi * x[:known])
    return Problem(*jax.tree.map(np.float32, (layers, batch)))


def loss_of(net: Any, derivatives: Derivatives, x: Any, t: Any, *known: Any) -> Any:
    u, u_t, u_x, u_xx = derivatives(net, x, t)
    residual = u_t + u * u_x - VISCOSITY * u_xx
    return (residual**2).mean() + ((net(*known[:2]) - known[2]) ** 2).mean()


def torch_step(problem: Problem, way: str, framework: str) -> Step:
    model = torch.nn.Sequential()
    for weight, bias in problem.layers:
        model.extend([torch.nn.Linear(*weight.T.shape), torch.nn.Tanh()])
        model[-2].load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    del model[-1]
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE, fused=True)
    batch = [torch.tensor(x) for x in problem.batch]

    def loss_fn(*batch: torch.Tensor) -> Any:
        return loss_of(lambda x, t: model(torch.cat([x, t], 1)), TORCH_WAYS[way], *batch)

    if framework == GRADATIM:
        compiled = gradatim.training_step(model, optimizer, loss_fn=loss_fn)
        return lambda: float(compiled(*batch))
    forward = torch.compile(loss_fn, fullgraph=True) if framework == "Inductor" else loss_fn

    def step() -> float:
        loss = forward(*batch)
        loss.backward(inputs=optimizer.param_groups[0]["params"])
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def jax_step(problem: Problem, way: str) -> Step:
    def loss_fn(layers: Any, batch: Any) -> Any:
        def net(x: jax.Array, t: jax.Array) -> Any:
            h = jnp.concatenate([x, t], 1)
            for weight, bias in layers[:-1]:
                h = jnp.tanh(h @ weight.T + bias)
            return h @ layers[-1][0].T + layers[-1][1]

        return loss_of(net, JAX_WAYS[way], *batch)

    def adam(state: Any, batch: Any) -> tuple[Any, jax.Array]:
        layers, m, v, t = state
        loss, g = jax.value_and_grad(loss_fn)(layers, batch)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)

        def moved(p: jax.Array, m: jax.Array, v: jax.Array) -> Any:
            return p - RATE * m / (1 - 0.9**t) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8)

        return (jax.tree.map(moved, layers, m, v), m, v, t + 1), loss

    layers, batch = jax.tree.map(jnp.asarray, (problem.layers, problem.batch))
    state = layers, *(jax.tree.map(jnp.zeros_like, layers) for _ in "mv"), jnp.ones(())
    compiled = jax.jit(adam, donate_argnums=0)

    def step() -> float:
        nonlocal state
        state, loss = compiled(state, batch)
        return float(loss)

    return step


def seconds(step: Step) -> float:
    start = time.perf_counter()
    for _ in range(TIMED):
        step()
    return (time.perf_counter() - start) / TIMED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, default=4, help="hidden layers")
    parser.add_argument("--width", type=int, default=20)
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-inductor", action="store_true", help="it takes a minute to compile")
    args = parser.parse_args()
    problem = make_problem(args.depth, args.width, args.points)
    steps = {
        (name, way): torch_step(problem, way, name)
        for name in (GRADATIM, "PyTorch")
        for way in TORCH_WAYS
    }
    # Dynamo cannot trace `autograd.grad`, and Inductor's code for a nested `jvp` fails as it runs.
    if not args.no_inductor:
        steps["Inductor", "vjp"] = torch_step(problem, "vjp", "Inductor")
    steps |= {("JAX", way): jax_step(problem, way) for way in JAX_WAYS}

    with tempfile.TemporaryDirectory() as cold:
        os.environ["GRADATIM_CACHE_DIR"] = cold
        losses = np.array([[step() for step in steps.values()] for _ in range(COMPARED)])
        times = [{key: seconds(step) for key, step in steps.items()} for _ in range(args.rounds)]
    medians = {key: statistics.median(row[key] for row in times) for key in steps}
    names = list(dict.fromkeys(name for name, _ in steps))
    rows = [
        [f"`{way}`", *(duration(medians[n, way]) if (n, way) in steps else "" for n in names)]
        for way in TORCH_WAYS
    ]
    print(table(["Derivatives by", *names], rows))

    difference = np.abs(losses / losses[:, :1] - 1).max()
    ours, *peers = (min(t for (n, _), t in medians.items() if n == name) for name in names)
    gain = min(peers) / ours
    print(f"\nThe first {COMPARED} losses differ by {difference:.0e}.")
    is_met = gain >= TARGET and difference < 1e-4
    print(f"{TARGET}x the faster peer is {verdict(is_met, f'{gain:.1f}x')}")


if __name__ == "__main__":
    main()
