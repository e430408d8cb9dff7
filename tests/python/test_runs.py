"""A run withstands what happens around it: rewritten files, signals, forks and thread binding."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import edit_config, gradatim, metrics, refusal
from gradatim import _C, Error, load
from safetensors.numpy import load_file, save_file

FILES = Path(__file__).parents[1] / "trainer/files"
WEIGHTS = Path("model/model.safetensors")
TRAIN = ["train", "model.name=model", "data.train=text.txt", "train.threads=1"]
LORA = [*TRAIN, "lora.rank=2", "train.resume=true"]
BINDING = {"OMP_PROC_BIND": "true", "OMP_PLACES": "threads"}


def save_llama():
    """With NumPy alone, since PyTorch takes seconds to import."""
    config = {"model_type": "llama", "vocab_size": 256, "hidden_size": 16, "intermediate_size": 16}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 8}
    Path("model/config.json").write_text(json.dumps(config))
    shapes = {"model.embed_tokens": (256, 16), "lm_head": (256, 16), "model.norm": (16,)}
    products = [f"self_attn.{name}" for name in "qkvo"] + ["mlp.up", "mlp.gate", "mlp.down"]
    shapes |= {f"model.layers.0.{name}_proj": (16, 16) for name in products}
    shapes |= {f"model.layers.0.{name}_layernorm": (16,) for name in ("input", "post_attention")}
    normal = np.random.default_rng(0).standard_normal
    save_file({f"{name}.weight": normal(shape, "f") / 4 for name, shape in shapes.items()}, WEIGHTS)


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    Path("model").mkdir()
    shutil.copy(FILES / "run-v1/base/tokenizer.json", "model")
    shutil.copy(FILES / "run-v1/text.txt", ".")
    save_llama()


def start(*command, **environment):
    """Returns once the run has taken a step."""
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    )
    for line in process.stderr:
        if line.startswith("step 1/"):
            return process
    raise AssertionError(f"the run ended with status {process.wait()}")


def children_of(process):
    lists = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(child) for file in lists for child in file.read_text().split()]


def truncate():
    WEIGHTS.write_bytes(b"")


def rewrite_in_place():
    with WEIGHTS.open("r+b") as file:
        file.write(bytes(WEIGHTS.stat().st_size))


def remove():
    shutil.rmtree("model")


@pytest.mark.parametrize(
    ("disturb", "merge"), [(truncate, "true"), (rewrite_in_place, "true"), (remove, "false")]
)
def test_lora_is_unaffected_by_what_happens_to_its_base(disturb, merge):
    train = [*LORA, "train.steps=300", f"lora.merge={merge}"]
    gradatim(*train, "output=undisturbed")
    with start("gradatim", *train) as process:
        process.send_signal(signal.SIGSTOP)
        disturb()
        process.send_signal(signal.SIGCONT)
        process.communicate()
    assert process.returncode == 0
    (file,) = Path("output/model").glob("*.safetensors")
    assert file.read_bytes() == Path("undisturbed/model", file.name).read_bytes()


def test_generate_is_unaffected_by_a_truncated_file():
    command = ["gradatim", "generate", "model.name=model", "tokens=4", "temperature=0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"the\n")
        process.stdin.flush()
        first = process.stdout.readline()
        truncate()
        assert process.communicate(b"the\n")[0] == first
    assert process.returncode == 0


def test_a_resume_checks_the_last_frozen_element():
    gradatim(*LORA, "train.steps=1", "train.save_every=1")
    weights = load_file(WEIGHTS)
    weights["lm_head.weight"][-1, -1] += 1
    save_file(weights, WEIGHTS)
    assert "not those that the run adapted" in refusal(*LORA, "train.steps=2")


def test_a_resume_checks_the_seed_of_a_random_base():
    WEIGHTS.unlink()
    gradatim(*LORA, "train.steps=1", "train.save_every=1")
    assert "train.seed was 0, and is now 1" in refusal(*LORA, "train.steps=2", "train.seed=1")


@pytest.mark.parametrize("version", [1, 2])
def test_a_lora_run_of_each_version_resumes_on_its_own_base(version):
    """The losses are those of the run that saved it."""
    shutil.rmtree("model")
    shutil.copytree(FILES / "lora-base", "model")
    shutil.copytree(FILES / f"lora-v{version}", "output")
    expected = [line["loss"] for line in metrics()]
    train = [
        *LORA,
        "lora.targets=c_attn",
        "train.steps=4",
        "train.save_every=2",
        "optimizer.lr=0.05",
    ]
    original = WEIGHTS.read_bytes()
    WEIGHTS.write_bytes(original[:-1] + bytes([original[-1] ^ 1]))
    assert "not those that the run adapted" in refusal(*train)

    WEIGHTS.write_bytes(original)
    assert "Resuming after step 2" in gradatim(*train)[1]
    assert [line["loss"] for line in metrics()] == pytest.approx(expected, rel=1e-5)
    now, whole = (
        json.loads(Path(run, "trainer.json").read_text())["weights_hash"]
        for run in ("output", FILES / "lora-v2/checkpoints/step-2")
    )
    assert now == whole


def named_budget(*command):
    message = refusal(*command, "train.memory_budget=1MiB")
    return int(re.search(r"train.memory_budget=(\d+)MiB", message)[1])


def peak_mib(*command):
    # A child's peak starts at its parent's size, so a small process launches it.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    )
    output = subprocess.check_output([sys.executable, "-c", measure, "gradatim", *command])
    return int(output.split()[-1])


def test_the_budget_that_a_refusal_names_has_room_to_compile(monkeypatch):
    """So deep and so thin a model takes more memory to compile than to train."""
    WEIGHTS.unlink()
    edit_config(num_hidden_layers=60, attention_dropout=0.1)
    monkeypatch.setenv("GRADATIM_CACHE_DIR", str(Path("kernels").absolute()))
    train = [*TRAIN, "train.steps=1", "train.precision=bf16"]
    budget = named_budget(*train)
    # A compiler's peak varies, so a budget that only just holds it could fail another time.
    assert peak_mib(*train, f"train.memory_budget={budget}MiB") <= 0.85 * budget


def test_the_budget_that_a_refusal_names_has_room_to_merge():
    WEIGHTS.unlink()
    edit_config(vocab_size=1_000_000, dtype="bfloat16")
    train = [*LORA, "train.steps=1", "data.length=2", "lora.merge=true"]
    budget = named_budget(*train)
    assert peak_mib(*train, f"train.memory_budget={budget}MiB") <= budget


def test_the_budget_that_a_refusal_names_is_for_the_types_in_the_files():
    edit_config(vocab_size=500_000, dtype="bfloat16")
    wide = np.zeros((500_000, 16), "f")
    embeddings = {"model.embed_tokens.weight": wide, "lm_head.weight": wide}
    save_file(load_file(WEIGHTS) | embeddings, WEIGHTS)
    train = [*LORA, "train.steps=1", "data.length=2"]
    gradatim(*train, f"train.memory_budget={named_budget(*train)}MiB")
    assert len(metrics("output")) == 1


def test_the_exported_step_keeps_its_state_when_a_gradient_is_not_finite():
    weights = load_file(WEIGHTS)
    weights["model.embed_tokens.weight"][9] = np.inf
    save_file(weights, WEIGHTS)
    gradatim("export", "model.name=model", "optimizer.clip=0")
    step, tokens = load("output/step.gstep"), np.arange(8)[None]
    step.run("train", tokens, tokens)
    step.save("before.gstep")
    with pytest.raises(Error, match="not finite"):
        step.run("train", tokens + 4, tokens)
    step.save("after.gstep")
    assert Path("after.gstep").read_bytes() == Path("before.gstep").read_bytes()


def test_a_step_runs_in_a_child_that_imports_gradatim_after_its_parent_used_openmp():
    gradatim("export", "model.name=model", "train.batch=256")
    script = """
import ctypes, os, signal, sys
import numpy as np
work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
ctypes.CDLL(sys.argv[1]).GOMP_parallel(work, None, 2, 0)
if child := os.fork():
    os.waitpid(child, 0)
signal.alarm(60)
import gradatim
tokens = np.arange(2048).reshape(256, 8) % 256
print(float(gradatim.load("output/step.gstep", threads=2).run("eval", tokens, tokens)))
"""
    libraries = subprocess.check_output(["ldd", _C.__file__], text=True)
    runtime = re.search(r"libgomp\S* => (\S+)", libraries)[1]
    of_child, of_parent = subprocess.check_output([sys.executable, "-c", script, runtime]).split()
    assert of_child == of_parent


def test_xla_keeps_its_cores_and_saves_when_every_process_gets_every_stop_signal():
    xla = {"GRADATIM_PYTHON": sys.executable, "JAX_PLATFORMS": "cpu"}
    train = [*TRAIN[:3], "device=xla", "train.steps=1000000"]
    with start("gradatim", *train, **xla, **BINDING) as process:
        (child,) = children_of(process)
        cores = os.sched_getaffinity(child)
        for target in child, process.pid:
            for number in signal.SIGINT, signal.SIGUSR1, signal.SIGHUP, signal.SIGTERM:
                os.kill(target, number)
        process.communicate()
    assert Path(f"output/checkpoints/step-{len(metrics())}").exists()
    assert cores == os.sched_getaffinity(0)


def mpirun(ranks, *keys):
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
    return ["mpirun", *options, "gradatim", *TRAIN[:3], "model.sharding=data", *keys]


def test_binding_costs_a_rank_no_threads():
    gradatim(*TRAIN[:3], "train.steps=1", "output=alone")
    subprocess.run(mpirun(1, "train.steps=1"), env=os.environ | BINDING, check=True)
    bound, alone = (
        json.loads(Path(run, "trainer.json").read_text()) for run in ("output", "alone")
    )
    assert bound["threads"] == alone["threads"]


def test_binding_does_not_crowd_ranks_onto_the_same_cores():
    with start(*mpirun(2, "train.steps=1000000", "train.threads=1"), **BINDING) as process:
        cores = [os.sched_getaffinity(rank) for rank in children_of(process)]
        process.send_signal(signal.SIGUSR1)
        process.communicate()
    assert cores == [os.sched_getaffinity(0)] * 2
