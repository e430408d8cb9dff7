"""XLA runs our StableHLO, and agrees with us."""

import os
import re
import subprocess

import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy
import small_models
import step_files
import xla
from jax.numpy import bfloat16

DTYPES = {"BOOL": "?", "U8": "u1", "I32": "i4", "I64": "i8", "F16": "f2", "F32": "f4", "F64": "f8"}


def test_xla_rounds_a_product_before_a_sum():
    a, b, c = np.random.default_rng(0).standard_normal((3, 256), dtype="f4")
    text = jax.jit(lambda a, b, c: a * b + c).lower(a, b, c).as_text()
    np.testing.assert_array_equal(xla.compile_text(text)([a, b, c])[0], a * b + c)


def serve(folder, compiled):
    """Answers one request from tests/oracle/xla.cpp."""
    text = (folder / "module.mlir").read_text()
    if text not in compiled:
        compiled[text] = xla.compile_text(text)
    stored = dict(safetensors.deserialize((folder / "inputs.safetensors").read_bytes()))
    inputs = [stored[str(i)] for i in range(len(stored))]
    results = compiled[text](
        np.frombuffer(x["data"], DTYPES.get(x["dtype"], bfloat16)).reshape(x["shape"])
        for x in inputs
    )
    named = {str(i): np.array(result, order="C") for i, result in enumerate(results)}
    safetensors.numpy.save_file(named, folder / "results.safetensors")


@pytest.mark.parametrize("program", ["ops_test", "fuzz_test", "export_test"])
def test_the_cases_of_the_cpp_tests(program, tmp_path):
    lines, compiled = [], {}
    with subprocess.Popen(
        [program, "--gtest_filter=*InXla*", "--gtest_brief=1"],
        env=os.environ | {"GRADATIM_XLA_FOLDER": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as tests:
        for line in tests.stdout:
            if line != "@xla\n":
                lines.append(line)
                continue
            try:
                serve(tmp_path, compiled)
                print(file=tests.stdin, flush=True)
            except Exception as error:
                print(repr(error), file=tests.stdin, flush=True)
    output = "".join(lines)
    assert tests.returncode == 0, output
    assert compiled
    assert "SKIPPED" not in output


def gradatim(*arguments):
    return subprocess.check_output(["gradatim", *arguments], text=True)


def dtypes_of_products(text):
    """Of each dot_general: its operands' dtypes, its result's, and its precision."""
    found = re.findall(r"dot_general.*precision (\w+)>\]\} : (.*) loc", text)
    return {(*re.findall(r"x([a-z]+\d+)>", types), precision) for precision, types in found}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    model = small_models.save_model(tmp_path_factory.mktemp("llama"), "llama")
    return [f"model.name={model}", "data.length=24", "train.batch=2"]


@pytest.mark.parametrize(
    ("precision", "product"),
    [("bf16", ("bf16", "bf16", "f32", "DEFAULT")), ("f32", ("f32", "f32", "f32", "HIGHEST"))],
)
@pytest.mark.parametrize(
    "keys",
    [
        "data.pack=true model.dropout=0.1",
        "model.scan_layers=true",
        "model.scan_layers=true train.memory_budget=1GiB",
        "lora.rank=2 model.checkpoint_modules=LlamaDecoderLayer",
    ],
)
def test_a_llama_multiplies_in_its_precision_and_sums_in_f32(llama, keys, precision, product):
    text = gradatim(
        "explain", *llama, *keys.split(), f"train.precision={precision}", "--ir", "stablehlo"
    )
    assert dtypes_of_products(text) == {product}
    # What the regions of reductions and scatters combine.
    combined = re.findall(r"\^bb0\(%\w+: tensor<(b?f\d+)>, %\w+: tensor<\1>\)", text)
    assert set(combined) == {"f32"}


def test_a_llama_in_bf16_has_the_native_gradients(llama, tmp_path):
    keys = [*llama, "train.precision=bf16", "model.scan_layers=true"]
    gradatim("export", *keys, "device=xla", f"output={tmp_path}")
    ours, state = (
        step_files.Step(tmp_path / "step.gstep"),
        step_files.state(tmp_path / "step.gstep"),
    )
    theirs, graph = xla.compile_text((tmp_path / "step.0.mlir").read_text()), ours.graphs[0]
    tokens = np.random.default_rng(0).integers(small_models.VOCABULARY, size=(2, 24))
    values = state | {"tokens": tokens, "labels": tokens}
    loss, norm, *written, ok = theirs(values[x["name"]] for x in graph["inputs"])
    assert ok
    np.testing.assert_allclose([loss, norm], ours.run("train", tokens, tokens), rtol=5e-3)

    # AdamW's first moments are a tenth of the gradients. The CPU rounds less within attention.
    native = step_files.state(ours.save(tmp_path / "after.gstep"))
    errors = [
        np.linalg.norm(value - native[name]) / np.linalg.norm(native[name])
        for name, value in zip(graph["writes"], written, strict=True)
        if name.startswith("optimizer.mean.")
    ]
    assert max(errors) < 0.04


@pytest.mark.parametrize(
    "layers", ["model.checkpoint_modules=LlamaDecoderLayer", "model.scan_layers=true"]
)
def test_a_tiny_llama_trains_alike(layers, tmp_path):
    model = small_models.save_model(tmp_path / "model", "llama")
    keys = [f"model.name={model}", "data.length=24", "train.batch=2", "model.dropout=0.2", layers]
    keys += ["optimizer.lr=0.01"]
    gradatim("export", *keys, f"output={tmp_path}")
    path = tmp_path / "step.gstep"
    text = gradatim("inspect", path, "--ir", "stablehlo")
    assert gradatim("explain", *keys, "--ir", "stablehlo") == text
    assert ("stablehlo.while" if "scan" in layers else "stablehlo.optimization_barrier") in text
    assert re.search(r'dot_general.* loc\("backward/model[^"]*mlp.up_proj/contract"', text)

    ours, theirs = step_files.Step(path), xla.compile_text(text)
    graph, state = ours.graphs[0], step_files.state(path)
    for tokens in np.random.default_rng(0).integers(small_models.VOCABULARY, size=(3, 2, 24)):
        tokens = tokens.astype(step_files.DTYPES[graph["arguments"][0]["dtype"]])
        values = state | {"tokens": tokens, "labels": tokens}
        loss, norm, *written, ok = theirs(values[x["name"]] for x in graph["inputs"])
        state |= zip(graph["writes"], written, strict=True)
        assert ok
        np.testing.assert_allclose(ours.run("train", tokens, tokens), [loss, norm], rtol=1e-4)

    for name, value in step_files.state(ours.save(tmp_path / "after.gstep")).items():
        # AdamW turns the rounding error of a tiny gradient into a part of its rate.
        np.testing.assert_allclose(value, state[name], atol=2e-4, rtol=1e-4, err_msg=name)
    assert state["random_counter"] != step_files.state(path)["random_counter"]
