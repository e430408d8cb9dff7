"""The `gradatim` program with device=cuda follows the CPU, repeats itself and keeps to its budget.

These run on the machine's GPU if it has a driver, and otherwise on the build's simulated one. They
need nothing but pytest, so that a machine with no network can run them.
"""

import ctypes
import json
import math
import random
import re
import shutil
import struct
from pathlib import Path

import pytest
from command_line import gradatim, metrics, refusal, result


def load_driver():
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


DRIVER = load_driver()
IS_REAL = DRIVER is not None and not hasattr(DRIVER, "gradatim_simulated_counters")
only_simulated = pytest.mark.skipif(IS_REAL, reason="it sets up or reads the simulated GPU")

# One token for each byte.
TOKENIZER = Path(__file__).parents[1] / "trainer/files/run-v1/base/tokenizer.json"
# Weights this large keep attention from being flat, which would hide mistakes in it.
COMMON = {"vocab_size": 256, "bos_token_id": 255, "eos_token_id": 255, "initializer_range": 0.1}
# Heads of 16 are for cuDNN, and the other sizes are off any alignment on purpose.
LLAMA = {
    "hidden_size": 64,
    "intermediate_size": 70,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 300,
}
CONFIGS = {
    "llama": LLAMA,
    "qwen3": LLAMA | {"hidden_size": 44, "head_dim": 14},
    "gpt2": {"n_embd": 36, "n_layer": 2, "n_head": 3, "n_positions": 64},
}

CUDA = "device=cuda"
F32 = "train.precision=f32"
RESUME = "train.resume=true"
TRAIN = ["train", "model.name=llama", "data.train=text.txt", "data.length=24", "train.batch=2"]
TRAIN += ["optimizer.lr=1e-3"]
DROPOUT = "model.dropout=0.1"
MIB = 1 << 20
ALLOWANCE = 1024 * MIB


def use_gpu(patch):
    if DRIVER is None:
        simulator = Path(shutil.which("gradatim")).parents[1] / "simulated-gpu"
        if not (simulator / "libcuda.so.1").exists():
            pytest.skip("there is no GPU, and this build has no simulated one")
        patch.setenv("LD_LIBRARY_PATH", str(simulator), prepend=":")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    words = random.Random(0).choices(["the", "step", "of", "a", "slope", "falls", ".\n"], k=200)
    (folder / "text.txt").write_text(" ".join(words))
    write_texts(folder / "texts.jsonl", [" ".join(words[i : i + 1 + i % 4]) for i in range(16)])
    for name, config in CONFIGS.items():
        (folder / name).mkdir()
        (folder / name / "config.json").write_text(
            json.dumps({"model_type": name} | COMMON | config)
        )
        shutil.copy(TOKENIZER, folder / name)
    # A folder with no weights gets random ones. This one has a file, for LoRA and generate to map.
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        gradatim(*TRAIN, "train.steps=1", "device=cpu")
    shutil.copy(folder / "output/model/model.safetensors", folder / "llama")
    shutil.rmtree(folder / "output")
    return folder


@pytest.fixture(autouse=True)
def workspace(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(inputs, tmp_path, dirs_exist_ok=True)
    use_gpu(monkeypatch)


@pytest.fixture
def simulate(monkeypatch):
    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"GRADATIM_SIMULATED_{name}", str(value))

    return set_variables


@pytest.fixture
def counted(simulate):
    """Runs a command, and returns what the simulated GPU counted."""

    def run(*args):
        simulate(COUNTERS="counters.json")
        gradatim(*args)
        return json.loads(Path("counters.json").read_text())

    return run


def write_texts(path, texts):
    Path(path).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def column(name, output="output"):
    return [line[name] for line in metrics(output) if name in line]


def saved_settings(output="output"):
    return dict(json.loads(Path(output, "trainer.json").read_text())["settings"])


def as_if_stopped(finished, step, output):
    name = f"checkpoints/step-{step}"
    shutil.copytree(Path(finished, name), Path(output, name))
    shutil.copy(Path(finished, "metrics.jsonl"), output)


def read_weights(path):
    """The bytes of each tensor."""
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    return {
        name: (info["shape"], bytearray(data[start:][slice(*info["data_offsets"])]))
        for name, info in header.items()
    }


def write_weights(path, weights, dtype):
    header, end = {}, 0
    for name, (shape, data) in weights.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [end, end + len(data)]}
        end += len(data)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    tensors = b"".join(data for _, data in weights.values())
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + tensors)


def store_llama_in_bf16():
    weights = {
        name: (shape, memoryview(data).cast("H")[1::2].tobytes())
        for name, (shape, data) in read_weights("llama/model.safetensors").items()
    }
    write_weights("llama/model.safetensors", weights, "BF16")
    config = Path("llama/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"dtype": "bfloat16"}))


def assert_follows(output, reference, tolerance):
    assert column("tokens", output) == column("tokens", reference)
    for name in ("loss", "grad_norm", "initial_eval_loss", "eval_loss"):
        assert column(name, output) == pytest.approx(column(name, reference), rel=tolerance), name


def train_on_both(*keys, tolerance):
    gradatim(*TRAIN, *keys, "device=cpu", "output=cpu")
    gradatim(*TRAIN, *keys, CUDA)
    assert_follows("output", "cpu", tolerance)


# ---- Agreement with the CPU


@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-4), ("bf16", 1e-2)])
@pytest.mark.parametrize("model", [*CONFIGS, "lora"])
def test_ten_steps_follow_the_cpu(model, precision, tolerance):
    keys = [f"model.name={model}"]
    if model == "lora":
        store_llama_in_bf16()
        keys = ["lora.rank=3", "optimizer.lr=1e-2"]
    train_on_both(
        *keys, DROPOUT, "train.steps=10", f"train.precision={precision}", tolerance=tolerance
    )
    losses = column("loss")
    assert len(losses) == 10
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("keys", "tolerance"),
    [
        (f"data.pack=true {DROPOUT} {F32}", 1e-4),
        # With no dropout, attention goes to cuDNN where it can.
        ("data.pack=true train.precision=bf16", 1e-2),
        ("train.accumulate=3 data.length=32 train.precision=bf16", 1e-2),
        (f"train.accumulate=3 model.scan_layers=true {F32}", 1e-4),
    ],
)
def test_packing_accumulation_and_evaluation_follow_the_cpu(keys, tolerance):
    data = ["data.train=texts.jsonl", "data.eval=texts.jsonl", "train.eval_every=2"]
    train_on_both(*data, "train.samples=0", "train.steps=4", *keys.split(), tolerance=tolerance)
    assert len(column("eval_loss")) == 2


def test_the_best_model_and_the_samples_are_the_cpus():
    data = ["data.eval=texts.jsonl", F32]
    train_on_both(*data, "train.steps=2", "train.eval_every=1", "train.samples=1", tolerance=1e-4)
    ours, theirs = (
        re.findall("<h3>(Before|After)</h3><pre>([^<]*)", Path(run, "report.html").read_text())
        for run in ("output", "cpu")
    )
    assert (len(ours), ours) == (2, theirs)
    best = json.loads(
        gradatim("eval", "--json", "model.name=output/best", "data.length=24", *data, CUDA)[0]
    )
    assert best["loss"] == pytest.approx(min(column("eval_loss", "cpu")), rel=1e-4)
    assert best["token_accuracy"] == column("eval_token_accuracy", "cpu")[-1]


def test_merged_adapters_give_the_cpus_model():
    train_on_both("lora.rank=2", "lora.merge=true", "train.steps=3", F32, tolerance=1e-4)
    ours, theirs = (read_weights(f"{run}/model/model.safetensors") for run in ("output", "cpu"))
    assert ours != read_weights("llama/model.safetensors")
    assert ours.keys() == theirs.keys()
    for name in ours:
        found, expected = (memoryview(of[name][1]).cast("f").tolist() for of in (ours, theirs))
        assert math.dist(found, expected) <= 1e-4 * math.hypot(*expected), name


@pytest.mark.parametrize("model", ["llama", "gpt2"])
def test_generate_gives_the_cpus_text(model):
    """Llama's prompt is prefilled in chunks, and its cache grows during the reply."""
    store_llama_in_bf16()
    prompt = Path("text.txt").read_text()[: 250 if model == "llama" else 5]
    keys = ["generate", f"model.name={model}", f"prompt={prompt}", "tokens=12", "temperature=0"]
    text, notes = gradatim(*keys, CUDA)
    assert "Stopped at tokens=12" in notes
    assert text == gradatim(*keys, "device=cpu")[0]


# ---- Repeating and resuming


@pytest.mark.parametrize("keys", [DROPOUT, "lora.rank=2 train.accumulate=2"])
def test_two_runs_and_a_resumed_run_give_the_same_bits(keys):
    train = [*TRAIN, CUDA, *keys.split(), "train.steps=4", "train.save_every=2"]
    gradatim(*train, "output=first")
    gradatim(*train, "output=second")
    assert result("second") == result("first")
    as_if_stopped("first", 2, "resumed")
    _, err = gradatim(*train, RESUME, "output=resumed")
    assert "Resuming after step 2" in err
    assert "Changed" not in err
    assert result("resumed") == result("first")


@pytest.mark.parametrize(
    ("start", "end", "precision", "tolerance"),
    [("cpu", "cuda:0", "f32", 1e-4), ("cuda:0", "cpu", "bf16", 1e-2)],
)
def test_a_run_resumes_on_the_other_device_in_its_own_precision(start, end, precision, tolerance):
    train = [*TRAIN, DROPOUT, "train.steps=4", "train.save_every=2"]
    budget = "train.memory_budget=" + ("900MiB" if start == "cpu" else "2GiB")
    gradatim(*train, f"device={start}", budget, "output=unbroken")
    as_if_stopped("unbroken", 2, "output")
    _, err = gradatim(*train, f"device={end}", RESUME)
    assert f"device was {start}, and is now {end}" in err
    assert f"Keeping the checkpoint's precision, {precision}" in err
    assert saved_settings()["train.precision"] == precision
    assert saved_settings()["train.memory_budget"] == "auto"
    assert_follows("output", "unbroken", tolerance)


def test_a_given_precision_overrides_the_checkpoints():
    train = [*TRAIN, CUDA, "train.save_every=1"]
    assert "Training in bf16, the default on a GPU" in gradatim(*train, "train.steps=1")[1]
    _, err = gradatim(*train, "train.steps=2", RESUME, F32)
    assert "train.precision was bf16, and is now f32" in err


def test_a_released_checkpoint_resumes_in_f32():
    shutil.copytree(TOKENIZER.parents[1], "v1")
    train = ["train", "model.name=v1/base", "data.train=v1/text.txt", "train.steps=4"]
    train += ["optimizer.lr=0.05", RESUME]
    for device in ("cpu", "cuda"):
        as_if_stopped("v1", 2, device)
        gradatim(*train, f"device={device}", f"output={device}")
    assert saved_settings("cuda")["train.precision"] == "f32"
    assert_follows("cuda", "cpu", 1e-4)


@pytest.mark.parametrize("parts", [1, 2])
def test_a_skipped_step_changes_no_state(parts):
    weights = read_weights("llama/model.safetensors")
    token = json.loads(gradatim("tokenize", "model.name=llama", stdin=b"#")[0])[0]
    (_, width), embeddings = weights["model.embed_tokens.weight"]
    struct.pack_into("f", embeddings, 4 * width * token, math.inf)
    write_weights("llama/model.safetensors", weights, "F32")

    train = [*TRAIN, CUDA, "data.train=some.jsonl", "data.shuffle=false", "train.batch=1"]
    train += [f"train.accumulate={parts}", "optimizer.schedule=constant", "train.save_every=9"]
    first, bad, last = (["the step", text][-parts:] for text in ("a slope", "a#b", "falls"))
    write_texts("some.jsonl", first + last)
    gradatim(*train, "output=clean")
    write_texts("some.jsonl", first + bad + last)
    assert "Skipped step 2" in gradatim(*train)[1]
    # A checkpoint has the optimizer's state too.
    state = "{}/checkpoints/step-{}/rank-0.safetensors"
    assert read_weights(state.format("output", 3)) == read_weights(state.format("clean", 2))


# ---- Memory and host work

LARGE = ["train.batch=32", "data.length=48", "train.steps=2"]


def least_budget(*keys):
    message = refusal(*keys, "train.memory_budget=1MiB")
    return int(re.search(r"the least that works is train.memory_budget=(\d+)MiB", message)[1])


@only_simulated
@pytest.mark.parametrize("keys", ["", "train.accumulate=2 data.eval=texts.jsonl", "lora.rank=2"])
def test_the_cards_peak_stays_within_the_least_budget(keys, counted):
    train = [*TRAIN, CUDA, *LARGE, "train.save_every=1", *keys.split()]
    least = least_budget(*train)
    peak = counted(*train, f"train.memory_budget={least}MiB")["peak_device_bytes"]
    assert (least - 2) * MIB < peak + ALLOWANCE <= least * MIB


def test_no_budget_below_the_least_works():
    """In a deep model, the plans that should be the smallest are not."""
    Path("llama/config.json").write_text(
        json.dumps(
            {"model_type": "llama"}
            | COMMON
            | LLAMA
            | {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 30}
        )
    )
    explain = ["explain", *TRAIN[1:], CUDA, "train.batch=64", "data.length=256"]
    fastest = json.loads(gradatim(*explain, "--json")[0])["budgets"][0]["budget_mib"]
    least = least_budget(*explain)
    gradatim(*explain, f"train.memory_budget={least}MiB")
    for below in (1, (fastest - least) // 8, (fastest - least) // 4):
        assert "does not fit" in refusal(*explain, f"train.memory_budget={least - below}MiB")


@only_simulated
def test_the_plan_follows_the_cards_size_and_not_its_free_memory(simulate, counted):
    train = [*TRAIN, CUDA, *LARGE, "train.steps=1"]
    fastest = json.loads(gradatim("explain", "--json", *train[1:])[0])["process_bytes"]
    least = least_budget(*train)
    assert least * MIB < fastest
    card = math.ceil(least / 0.9)
    simulate(MEMORY=f"{card}MiB", MEMORY_TAKEN="500MiB")
    assert counted(*train)["peak_device_bytes"] + ALLOWANCE <= 0.9 * card * MIB
    assert saved_settings()["train.memory_budget"] == f"{least}MiB"


@only_simulated
@pytest.mark.parametrize(("keys", "launches"), [("", 1), ("lora.rank=2 train.accumulate=2", 3)])
def test_a_steady_step_captures_nothing_and_uploads_only_its_batch(keys, launches, counted):
    few, more = (
        counted(*TRAIN, CUDA, *keys.split(), f"train.steps={steps}", f"output={steps}")
        for steps in (2, 5)
    )
    per_step = {name: (more[name] - few[name]) / 3 for name in few}
    assert per_step["captures"] == per_step["kernel_launches"] == 0
    assert per_step["peak_device_bytes"] == 0
    assert per_step["graph_launches"] == launches
    # Tokens and labels, and then a few scalars with their padding.
    assert per_step["bytes_uploaded"] <= launches * (2 * 2 * 24 * 8 + 1024)
    assert per_step["bytes_downloaded"] <= launches * 1024


def test_only_a_profiled_run_has_times_by_scope():
    train = [*TRAIN, CUDA, "train.steps=2"]
    gradatim(*train, "output=plain")
    assert "On a GPU that needs profile=true" in Path("plain/report.html").read_text()
    out, _ = gradatim(*train, "profile=true")
    assert "self_attn" in out
    assert "One step of" in Path("output/report.html").read_text()
    assert json.loads(Path("output/trace.json").read_text())["traceEvents"]
    assert result("output") == result("plain")


# ---- Set-up


def remove_driver(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH")


@only_simulated
@pytest.mark.parametrize("command", [TRAIN, ["generate", "model.name=llama", "prompt=a"]])
def test_a_missing_driver_is_named(command, monkeypatch):
    remove_driver(monkeypatch)
    assert re.search(r"libcuda.*[Ii]nstall.*driver", refusal(*command, CUDA))


@only_simulated
@pytest.mark.parametrize(
    ("machine", "device", "expected"),
    [
        ({"DRIVER": 11000}, "cuda", r"driver is too old.*11\.0.*Install"),
        ({"CARDS": 0}, "cuda", r"no .*GPU.*CUDA_VISIBLE_DEVICES"),
        ({"CARDS": 2}, "cuda:2", r"cuda:2.* 2 GPUs"),
        ({"CAPABILITY": 7.5}, "cuda", r"7\.5.*8\.0"),
        (
            {"MEMORY": "8GiB", "MEMORY_TAKEN": "8000MiB"},
            "cuda",
            r"has \d+ MiB free of 8192 MiB, and training needs \d+ MiB.*nvidia-smi",
        ),
        ({"MEMORY": "1GiB"}, "cuda", r"does not fit nine tenths of the card's memory"),
    ],
)
def test_an_unusable_gpu_is_refused_with_the_remedy(machine, device, expected, simulate):
    simulate(**machine)
    assert re.search(expected, refusal(*TRAIN, f"device={device}"))


@only_simulated
def test_the_second_card_can_be_chosen(simulate):
    simulate(CARDS=2)
    assert "on cuda:1 (" in gradatim(*TRAIN, "device=cuda:1", "train.steps=1")[1]


def test_a_bad_device_is_refused():
    assert "must be cpu, cuda, a numbered GPU" in refusal(*TRAIN, "device=cuda:first")


def test_an_unused_gpu_gets_a_hint():
    train = [*TRAIN, "train.steps=1"]
    assert gradatim(*train)[1].count("add device=cuda") == 1
    assert saved_settings()["device"] == "cpu"
    assert "device=cuda" not in gradatim(*train, "device=cpu", "output=chosen")[1]


@only_simulated
def test_with_no_card_there_is_no_hint(simulate):
    simulate(CARDS=0)
    assert "device=cuda" not in gradatim(*TRAIN, "train.steps=1")[1]


@only_simulated
def test_explain_needs_no_gpu(simulate, monkeypatch):
    explain = ["explain", *TRAIN[1:], CUDA]
    simulate(MEMORY="24GiB")
    assert re.search(r"card +24\.00 GiB, that of cuda:0", gradatim(*explain)[0])
    with_card = json.loads(gradatim(*explain, "--json")[0])
    _, err = gradatim(*TRAIN, CUDA, "train.steps=1")
    assert f"needs {math.ceil(with_card['process_bytes'] / MIB)} MiB" in err

    remove_driver(monkeypatch)
    assert re.search(r"card +80\.00 GiB, assumed", gradatim(*explain)[0])
    without = json.loads(gradatim(*explain, "--json", "gpu.memory=24GiB")[0])
    for name in ("gpu_memory_bytes", "precision", "peak_bytes", "budgets", "calls"):
        assert without[name] == with_card[name]
    assert "nine tenths of the card" in refusal(*explain, "gpu.memory=1GiB")
    assert ".entry" in gradatim(*explain, "--ir", "ptx")[0]
    assert "needs device=cuda" in refusal(*explain, "device=cpu", "--ir", "ptx")
