"""Runs PyTorch's OpInfo suite through the backend in strict mode: values and gradients, in f32.

python tests/python/opinfo.py [--samples N] [--write] [NAME...]
"""

import argparse
import functools
import json
import logging
import multiprocessing
import re
import textwrap
import warnings
from pathlib import Path

import torch
from gradatim._torch.types import Unsupported
from torch.testing._internal import common_methods_invocations as suite
from torch.testing._internal.opinfo.core import SampleInput, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves, tree_map_only

OUTCOMES = Path(__file__).with_suffix(".json")
PAGE = Path(__file__).parents[2] / "docs/pytorch/ops.md"
MEANINGS = {
    "passes": "Every sample that reaches the backend is compiled, and agrees",
    "unspecified": "They agree, but for ties or a singular matrix, where PyTorch promises nothing",
    "partly": "Some samples are refused, and the rest agree",
    "refused": "Left to PyTorch, or an error in strict mode",
    "uncaptured": "Dynamo hands no graph to the backend",
    "wrong": "A value or gradient differs",
}
TOLERANCE = {"rtol": 1e-3, "atol": 1e-4, "equal_nan": True}
# Their elements are unspecified, or are drawn from another generator than ours.
UNCOMPARABLE = {
    "empty",
    "rand",
    "randn",
    "randint",
    "normal",
    "uniform",
    "bernoulli",
    "dropout",
    "rrelu",
    "exponential",
    "cauchy",
    "geometric",
    "multinomial",
}
# At a singular matrix, as one of zeros or ones is, a result or a gradient of theirs is undefined.
NEED_FULL_RANK = {"cholesky_ex", "inv_ex", "solve_ex", "slogdet", "logdet", "qr"}
# PyTorch promises no order among equal elements here, and its own differs between devices.
UNSTABLE = {"kthvalue", "msort", "sort", "topk"}
OPS = {op.full_name: op for op in suite.op_db if torch.float32 in op.supported_dtypes("cpu")}
# Ops that may draw numbers come wrapped in code that seeds them, at which Dynamo would stop.
suite.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)


def is_comparable(op, sample):
    is_attention = op.name.endswith("multi_head_attention_forward")
    dropout = sample.args[9] if is_attention else sample.kwargs.get("dropout_p")
    return not (dropout or set(re.split(r"[._\d]", op.name)) & UNCOMPARABLE)


def samples_of(op, most):
    """Spread evenly over all that the op has."""
    differentiable = op.supports_autograd and op.supports_dtype(torch.float32, "cpu")
    torch.manual_seed(0)
    samples = list(op.sample_inputs("cpu", torch.float32, requires_grad=differentiable))
    count = min(most or len(samples), len(samples))
    yield from (samples[i * len(samples) // count] for i in range(count))
    # Ties and ends of a domain, where a decomposition's gradient most often differs from the op's.
    for sample in [
        s
        for s in samples
        if isinstance(s.input, torch.Tensor) and s.input.requires_grad and s.input.numel() > 1
    ][:1]:
        for fill in (torch.zeros_like, torch.ones_like):
            filled = fill(sample.input, requires_grad=True)
            yield SampleInput(filled, args=sample.args, kwargs=sample.kwargs, name="filled")
    if isinstance(op, UnaryUfuncInfo) and op.domain == (None, None):
        # Likewise kinks and tails.
        points = torch.tensor(
            [-100, -30, -3, -1, -0.5, 0, 0.5, 1, 3, 6, 30, 80.0], requires_grad=differentiable
        )
        first = samples[0]
        yield SampleInput(points, args=first.args, kwargs=first.kwargs)


def run(function, sample):
    """The results, the arguments afterwards, and the gradients under fixed cotangents."""

    def copy(x):
        return x.detach().clone().requires_grad_(x.requires_grad)

    arguments = tree_map_only(torch.Tensor, copy, (sample.input, sample.args, sample.kwargs))
    results = tree_leaves(function(*arguments))
    tensors = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]
    leaves = [x for x in tensors if x.requires_grad]
    outputs = [y for y in results if isinstance(y, torch.Tensor) and y.requires_grad]
    gradients = [None] * len(leaves)
    if outputs and leaves:
        cotangents = [
            torch.arange(y.numel()).view(y.shape).add(1).sin().to(y.dtype) for y in outputs
        ]
        gradients = torch.autograd.grad(outputs, leaves, cotangents, allow_unused=True)
    return (
        results,
        tensors,
        [torch.zeros_like(x) if g is None else g for x, g in zip(leaves, gradients, strict=True)],
    )


class Backend:
    """Ours, but it tells whether Dynamo handed it anything."""

    def __init__(self):
        self.was_used = False

    def __call__(self, graph, inputs):
        self.was_used = True
        return torch._dynamo.lookup_backend("gradatim")(graph, inputs, options={"strict": True})


def may_differ(op, sample, actual, expected):
    name = op.name.removeprefix("linalg.")
    if name in UNSTABLE:
        return sample.name == "filled" and torch.equal(actual[0][0], expected[0][0])
    return sample.name == "filled" and name in NEED_FULL_RANK


def check(op, most_samples=None):
    """Returns one of the outcomes in `MEANINGS`, and why."""
    passed, refusals, unspecified = 0, [], ""
    for sample in samples_of(op, most_samples):
        try:
            expected = run(lambda x, args, kwargs: op.op(x, *args, **kwargs), sample)
        except Exception:
            continue
        torch._dynamo.reset()
        backend, function = Backend(), op.op
        compiled = torch.compile(
            lambda x, args, kwargs, f=function: f(x, *args, **kwargs),
            backend=backend,
            fullgraph=True,
            dynamic=False,
        )
        try:
            actual = run(compiled, sample)
        except Exception as error:
            if not isinstance(error, Unsupported) and not backend.was_used:
                continue
            refusals.append(f"{type(error).__name__}: {error}")
            if not passed and len(refusals) == 3:
                break
            continue
        try:
            if not is_comparable(op, sample):
                actual, expected = (
                    tree_map_only(torch.Tensor, torch.zeros_like, side)
                    for side in (actual, expected)
                )
            torch.testing.assert_close(actual, expected, **TOLERANCE)
        except (AssertionError, TypeError, ValueError) as error:
            if not may_differ(op, sample, actual, expected):
                return "wrong", f"{sample.summary()}\n{error}"
            unspecified = f"{sample.summary()}\n{error}"
        passed += backend.was_used
    if refusals:
        return "partly" if passed else "refused", refusals[0]
    if unspecified:
        return "unspecified", unspecified
    return "passes" if passed else "uncaptured", ""


def page(groups, most):
    extent, flag = (
        (f"up to {most} samples of each op, spread evenly", f"--samples {most} ")
        if most
        else ("all samples", "")
    )
    method = (
        f"This page lists the results of PyTorch {torch.__version__}'s OpInfo tests, run in f32 "
        f"through the `torch.compile` backend in strict mode. The tests take {extent}. They add "
        "inputs of zeros and of ones, and for unary ops, extreme values and points where the op is "
        "not smooth. Values and gradients must match eager mode to a relative 1e-3 and an absolute "
        "1e-4. For random and uninitialized results, only shapes and dtypes are compared. The "
        "command below writes this page and [the outcome of each "
        "op](../../tests/python/opinfo.json), which tells the test suite which ops must pass:"
    )
    command = f"scripts/with-env python tests/python/opinfo.py {flag}--write"
    lines = [
        "# PyTorch's ops",
        "",
        textwrap.fill(method, 100, break_on_hyphens=False),
        "",
        "```sh",
        command,
        "```",
        "",
    ]
    lines += ["| Outcome | Ops | Meaning |", "|---|---|---|"]
    lines += [
        f"| {outcome} | {len(names)} | {MEANINGS[outcome]} |" for outcome, names in groups.items()
    ]
    for outcome, names in groups.items():
        if names and outcome != "passes":
            lines += [
                "",
                f"## {outcome.capitalize()}",
                "",
                textwrap.fill(" ".join(f"`{name}`" for name in sorted(names)), 100),
            ]
    return "\n".join(lines) + "\n"


def recorded_outcomes():
    """Of the ops that this version of PyTorch has."""
    groups = json.loads(OUTCOMES.read_text())
    return {name: outcome for outcome, names in groups.items() for name in names if name in OPS}


def listed_as_passing():
    return [name for name, outcome in recorded_outcomes().items() if outcome == "passes"]


def write(outcomes, most):
    """The ops that did not run keep their outcomes."""
    outcomes = recorded_outcomes() | outcomes
    groups = {
        outcome: sorted(name for name in outcomes if outcomes[name] == outcome)
        for outcome in MEANINGS
    }
    OUTCOMES.write_text(json.dumps(groups, indent=1) + "\n")
    PAGE.write_text(page(groups, most))


def quieten():
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)


def check_by_name(name, most):
    return check(OPS[name], most)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(OPS))
    parser.add_argument("--samples", type=int, help="at most so many for each op")
    parser.add_argument(
        "--write", action="store_true", help=f"updates {OUTCOMES.name} and {PAGE.name}"
    )
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    args = parser.parse_args()
    if unknown := sorted(set(args.names) - set(OPS)):
        parser.error(f"PyTorch {torch.__version__} has no f32 op {', '.join(unknown)}")
    outcomes = {}
    # Each process takes one core.
    with multiprocessing.get_context("spawn").Pool(args.jobs, quieten) as pool:
        results = pool.imap(functools.partial(check_by_name, most=args.samples), args.names)
        for name, (outcome, reason) in zip(args.names, results, strict=True):
            outcomes[name] = outcome
            print(outcome, name, " ".join(reason.split())[-600:], flush=True)
    if args.write:
        write(outcomes, args.samples)
    raise SystemExit("wrong" in outcomes.values())


if __name__ == "__main__":
    main()
