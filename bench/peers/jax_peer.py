"""Time a workload in JAX: one jitted step, with scan over layers or time."""

import argparse
import itertools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from peers.workloads import (
    Llama,
    Mlp,
    Recurrence,
    add_timing_options,
    add_workload_options,
    chosen_workload,
    report,
    rk4,
)

SEEDS = itertools.count()
# What is measured beside the steps.
FIGURES: dict[str, float] = {}

Parameters = dict[str, Any]
# The parameters, AdamW's two moments, and the step count.
State = tuple[Parameters, Parameters, Parameters, Array]


def normal(scale: float, *shape: int) -> Array:
    return scale * jax.random.normal(jax.random.key(next(SEEDS)), shape)


def adamw_step(
    loss_of: Callable[[Parameters, Array], Array], params: Parameters, batch: Array
) -> Callable[[], float]:
    def adamw(state: State, data: Array) -> tuple[State, Array]:
        p, m, v, t = state
        loss, g = jax.value_and_grad(loss_of)(p, data)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)

        def update(p: Array, m: Array, v: Array) -> Array:
            direction = m / (1 - 0.9**t) / (jnp.sqrt(v / (1 - 0.999**t)) + 1e-8)
            return p - 1e-4 * (direction + 0.01 * p)

        return (jax.tree.map(update, p, m, v), m, v, t + 1), loss

    state = (params, *(jax.tree.map(jnp.zeros_like, params) for _ in "mv"), jnp.ones(()))
    jax.block_until_ready((state, batch))
    start = time.perf_counter()
    compiled = jax.jit(adamw, donate_argnums=0).lower(state, batch).compile()
    FIGURES["compile_s"] = round(time.perf_counter() - start, 3)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(state, batch))
        return float(loss)

    return step


def llama_step(w: Llama, args: argparse.Namespace) -> Callable[[], float]:
    d, head = w.hidden, w.hidden // w.heads
    kv = head * w.kv_heads
    shapes = {"q": (d, d), "k": (d, kv), "v": (d, kv), "o": (d, d)}
    shapes |= {"gate": (d, w.ffn), "up": (d, w.ffn), "down": (w.ffn, d)}
    layers = {name: normal(0.02, w.layers, *shape) for name, shape in shapes.items()}
    layers |= {name: jnp.ones((w.layers, d)) for name in ("norm1", "norm2")}
    params = {"embed": normal(0.02, w.vocab, d), "norm": jnp.ones(d), "layers": layers}
    tokens = jax.random.randint(jax.random.key(0), (w.batch, w.length), 0, w.vocab)
    angle = (jnp.arange(w.length)[:, None] * 1e4 ** (-jnp.arange(0, head, 2) / head))[:, None]
    cos, sin = jnp.cos(angle), jnp.sin(angle)

    def norm(x: Array, gain: Array) -> Array:
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * gain

    def rope(x: Array) -> Array:
        a, b = jnp.split(x, 2, -1)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    def layer(x: Array, p: dict[str, Array]) -> tuple[Array, None]:
        y = norm(x, p["norm1"])
        q, k, v = ((y @ p[n]).reshape(w.batch, w.length, -1, head) for n in "qkv")
        mixed = jax.nn.dot_product_attention(rope(q), rope(k), v, is_causal=True)
        x = x + mixed.reshape(x.shape) @ p["o"]
        y = norm(x, p["norm2"])
        return x + (jax.nn.silu(y @ p["gate"]) * (y @ p["up"])) @ p["down"], None

    def loss_of(p: Parameters, ids: Array) -> Array:
        body = jax.checkpoint(layer) if args.checkpoint else layer
        x, _ = jax.lax.scan(body, p["embed"][ids], p["layers"])
        scores = jax.nn.log_softmax(norm(x, p["norm"])[:, :-1] @ p["embed"].T)
        return -jnp.take_along_axis(scores, ids[:, 1:, None], -1).mean()

    return adamw_step(loss_of, params, tokens)


def mlp_step(w: Mlp) -> Callable[[], float]:
    params = {f"w{i}": normal(0.1, w.width, w.width) for i in (1, 2)}
    params |= {f"b{i}": normal(0.1, w.width) for i in (1, 2)}

    def loss_of(p: Parameters, batch: Array) -> Array:
        x, y = batch
        return jnp.mean((jnp.tanh(x @ p["w1"] + p["b1"]) @ p["w2"] + p["b2"] - y) ** 2)

    return adamw_step(loss_of, params, normal(1, 2, w.batch, w.width))


def recurrence_step(w: Recurrence, unroll: int) -> Callable[[], Array]:
    jax.config.update("jax_enable_x64", w.cell == "rk4")
    xs = [normal(0.1, w.length, w.batch, w.state if w.cell == "rk4" else w.width)]
    init: Any
    if w.cell == "gru":
        weights = [normal(0.1, w.width, 3 * w.width) for _ in range(2)]
        init = jnp.zeros((w.batch, w.width))

        def cell(p: list[Array], h: Any, x: list[Array]) -> tuple[Any, Array]:
            xr, xz, xn = jnp.split(x[0] @ p[0], 3, -1)
            hr, hz, hn = jnp.split(jax.nn.standardize(h @ p[1]), 3, -1)
            z = jax.nn.sigmoid(xz + hz)
            h = (1 - z) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn) + z * h
            return h, h
    elif w.cell == "lstm":
        weights = [normal(0.1, w.width, 4 * w.width) for _ in range(2)] + [normal(0.1, 4 * w.width)]
        init = (jnp.zeros((w.batch, w.width)),) * 2

        def cell(p: list[Array], h: Any, x: list[Array]) -> tuple[Any, Array]:
            i, f, g, o = jnp.split(x[0] @ p[0] + h[0] @ p[1] + p[2], 4, -1)
            memory = jax.nn.sigmoid(f) * h[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            output = jax.nn.sigmoid(o) * jnp.tanh(memory)
            return (output, memory), output
    elif w.cell == "rk4":
        shapes = [(w.state, w.width), (w.width,), (w.width, w.state)]
        weights = [normal(0.1, *shape) for shape in shapes]
        init = jnp.ones((w.batch, w.state))

        def cell(p: list[Array], h: Any, x: list[Array]) -> tuple[Any, Array]:
            h = rk4(lambda y: jnp.tanh(y @ p[0] + p[1]) @ p[2] + x[0], h)
            return h, h
    else:
        xs += [normal(0.1, w.length, w.batch, n) for n in (w.width, w.state, w.state)]
        weights = [normal(0.1, w.width, w.state)]
        init = jnp.zeros((w.batch, w.width, w.state))

        def cell(p: list[Array], h: Any, x: list[Array]) -> tuple[Any, Array]:
            u, dt, b, c = x
            dt = jax.nn.softplus(dt)[..., None]
            h = jnp.exp(-dt * jnp.exp(p[0])) * h + dt * u[..., None] * b[:, None]
            return h, (h * c[:, None]).sum(-1)

    def loss_of(p: list[Array], xs: list[Array]) -> Array:
        return jnp.mean(jax.lax.scan(lambda h, x: cell(p, h, x), init, xs, unroll=unroll)[1] ** 2)

    compiled = jax.jit(jax.value_and_grad(loss_of, (0, 1)))
    return lambda: jax.block_until_ready(compiled(weights, xs))[0]


def use_device(name: str) -> Any:
    """Left to itself, JAX takes a GPU if it finds one, and otherwise the CPU."""
    try:
        device = jax.devices("gpu" if name == "cuda" else name)[0]
    except RuntimeError as error:
        raise SystemExit(f"JAX {jax.__version__} finds no {name} device: {error}") from error
    jax.config.update("jax_default_device", device)
    # No TF32, as in Gradatim and PyTorch.
    jax.config.update("jax_default_matmul_precision", "highest")
    return device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_workload_options(parser, device="cpu")
    parser.add_argument("--unroll", type=int, default=1, help="so many steps of a scan over time")
    parser.add_argument("--checkpoint", action="store_true", help="recompute each decoder layer")
    add_timing_options(parser)
    args = parser.parse_args()
    w = chosen_workload(args)
    if isinstance(w, Llama) and w.lora_rank:
        parser.error("this peer has no LoRA")
    device = use_device(args.device)
    if isinstance(w, Llama):
        step = llama_step(w, args)
    else:
        step = mlp_step(w) if isinstance(w, Mlp) else recurrence_step(w, args.unroll)

    def more() -> dict[str, float]:
        # The CPU has no such figures.
        peak = (device.memory_stats() or {}).get("peak_bytes_in_use")
        return FIGURES | ({"peak_device_mib": peak >> 20} if peak else {})

    report(f"jax{'-checkpoint' * args.checkpoint}", args.workload, step, args, more)


if __name__ == "__main__":
    main()
