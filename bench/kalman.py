"""Time a training step of a Kalman filter, beside PyTorch and JAX.

The step takes the gradient of the negative log-likelihood of a sequence, and makes an Adam update.
Each framework runs every way of writing the filter, and its best time counts. They take turns in
one process, so that a change in the machine's speed meets them alike.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gradatim
import jax
import jax.numpy as jnp
import numpy as np
import torch

from running import GRADATIM, duration, table, verdict

Step = Callable[[], float]
Arrays = dict[str, Any]
# From a covariance S and a matrix B: the solution of S X = B, and the log-determinant of S.
Solver = Callable[[Any, Any], tuple[Any, Any]]

RATE = 1e-3
TARGET = 3
# Steps whose losses are compared.
COMPARED = 3


def torch_cholesky(s: torch.Tensor, b: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    factor = torch.linalg.cholesky(s)
    return torch.cholesky_solve(b, factor), 2 * factor.diagonal(0, -2, -1).log().sum(-1)


def jax_cholesky(s: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    factor = jnp.linalg.cholesky(s)
    log_det = 2 * jnp.log(jnp.diagonal(factor, 0, -2, -1)).sum(-1)
    return jax.scipy.linalg.cho_solve((factor, True), b), log_det


TORCH_SOLVERS: dict[str, Solver] = {
    "solve": lambda s, b: (torch.linalg.solve(s, b), torch.logdet(s)),
    "inv": lambda s, b: (torch.linalg.inv(s) @ b, torch.logdet(s)),
    "cholesky": torch_cholesky,
}
JAX_SOLVERS: dict[str, Solver] = {
    "solve": lambda s, b: (jnp.linalg.solve(s, b), jnp.linalg.slogdet(s)[1]),
    "inv": lambda s, b: (jnp.linalg.inv(s) @ b, jnp.linalg.slogdet(s)[1]),
    "cholesky": jax_cholesky,
}


@dataclass(frozen=True)
class Problem:
    parameters: Arrays
    # [steps, batch..., observed, 1]
    observations: Any


def make_problem(steps: int, states: int, observed: int, batch: int) -> Problem:
    random = np.random.default_rng(0)
    parameters = {
        "transition": 0.8 * np.eye(states) + 0.1 * random.normal(size=(states, states)) / states,
        "emission": random.normal(size=(observed, states)) / states**0.5,
        "log_process_noise": np.full(states, -1.0),
        "log_sensor_noise": np.zeros(observed),
    }
    observations = random.normal(size=(steps, *([batch] if batch else []), observed, 1))
    return Problem(
        {name: x.astype(np.float32) for name, x in parameters.items()},
        observations.astype(np.float32),
    )


def negative_log_likelihood(lib: Any, scan: Any, solver: Solver, p: Arrays, ys: Any) -> Any:
    """The filter, for `lib` as torch or jax.numpy. Each sequence has a covariance of its own."""
    a, h = p["transition"], p["emission"]
    q, r = lib.diag(lib.exp(p["log_process_noise"])), lib.diag(lib.exp(p["log_sensor_noise"]))

    def cell(state: tuple[Any, Any], y: Any) -> tuple[tuple[Any, Any], Any]:
        mean, covariance = a @ state[0], a @ state[1] @ a.mT + q
        error, cross = y - h @ mean, h @ covariance
        solved, log_det = solver(cross @ h.mT + r, lib.concatenate([cross, error], -1))
        gain, weighted = solved[..., :-1].mT, solved[..., -1:]
        loss = 0.5 * ((error * weighted).sum((-2, -1)) + log_det)
        return (mean + gain @ error, covariance - gain @ cross), loss

    batch, states = ys.shape[1:-2], len(a)
    start = lib.zeros((*batch, states, 1)), lib.zeros((*batch, states, states)) + lib.eye(states)
    return scan(cell, start, ys)[1].mean()


def torch_step(problem: Problem, way: str, compiles: bool) -> Step:
    """Outside a compiled step, `gradatim.scan` is a plain loop."""
    model = torch.nn.ParameterDict({k: torch.tensor(x) for k, x in problem.parameters.items()})
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE)
    ys = torch.tensor(problem.observations)

    def loss_of(ys: torch.Tensor) -> Any:
        return negative_log_likelihood(torch, gradatim.scan, TORCH_SOLVERS[way], dict(model), ys)

    if compiles:
        compiled = gradatim.training_step(model, optimizer, loss_fn=loss_of)
        return lambda: float(compiled(ys))

    def step() -> float:
        loss = loss_of(ys)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def jax_step(problem: Problem, way: str) -> Step:
    def loss_of(p: Arrays, ys: jax.Array) -> Any:
        return negative_log_likelihood(jnp, jax.lax.scan, JAX_SOLVERS[way], p, ys)

    def adam(state: Any, ys: jax.Array) -> tuple[Any, jax.Array]:
        p, m, v, t = state
        loss, g = jax.value_and_grad(loss_of)(p, ys)
        m = {k: 0.9 * m[k] + 0.1 * g[k] for k in p}
        v = {k: 0.999 * v[k] + 0.001 * g[k] ** 2 for k in p}
        size = {k: jnp.sqrt(v[k] / (1 - 0.999**t)) + 1e-8 for k in p}
        return ({k: p[k] - RATE * m[k] / (1 - 0.9**t) / size[k] for k in p}, m, v, t + 1), loss

    start, ys = jax.tree.map(jnp.asarray, (problem.parameters, problem.observations))
    zeros = jax.tree.map(jnp.zeros_like, start)
    state = start, zeros, zeros, jnp.ones(())
    compiled = jax.jit(adam)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(state, ys))
        return float(loss)

    return step


def seconds(step: Step, count: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - start) / count


def measure(problem: Problem, way: str, rounds: int) -> dict[str, float]:
    steps = {
        GRADATIM: torch_step(problem, way, compiles=True),
        "PyTorch": torch_step(problem, way, compiles=False),
        "JAX": jax_step(problem, way),
    }
    first = seconds(steps[GRADATIM])
    for peer in ("PyTorch", "JAX"):
        steps[peer]()
    losses = np.array([[step() for step in steps.values()] for _ in range(COMPARED)])
    times = [
        {name: seconds(step, 1 if name == "PyTorch" else 10) for name, step in steps.items()}
        for _ in range(rounds)
    ]
    medians = {name: statistics.median(row[name] for row in times) for name in steps}
    return medians | {"first": first, "difference": float(np.abs(losses / losses[:, :1] - 1).max())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ways", nargs="*", default=list(TORCH_SOLVERS))
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--states", type=int, default=4)
    parser.add_argument("--observed", type=int, default=2)
    parser.add_argument("--batch", type=int, default=0, help="0 for one sequence with no axis")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    problem = make_problem(args.steps, args.states, args.observed, args.batch)
    with tempfile.TemporaryDirectory() as cold:
        os.environ["GRADATIM_CACHE_DIR"] = cold
        found = {way: measure(problem, way, args.rounds) for way in args.ways}

    names = [GRADATIM, "PyTorch", "JAX"]
    rows = [
        [f"`{way}`", *(duration(row[k]) for k in [*names, "first"]), f"{row['difference']:.0e}"]
        for way, row in found.items()
    ]
    print(table(["Filter", *names, "Our first step", "Losses differ by"], rows))
    ours, *peers = (min(row[name] for row in found.values()) for name in names)
    gain = min(peers) / ours
    agree = all(row["difference"] < 1e-4 for row in found.values())
    print(f"\n{TARGET}x the faster peer is {verdict(gain >= TARGET and agree, f'{gain:.1f}x')}")


if __name__ == "__main__":
    main()
