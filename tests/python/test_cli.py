"""The `gradatim` program as its users meet it: keys, files, output and mistakes."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
import small_models
import torch
from command_line import edit_config, gradatim, metrics, refusal, trained_weights
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

TRAIN = ["train", "model.name=model", "data.train=text.txt", "data.length=16", "train.steps=3"]
WEIGHTS = Path("model/model.safetensors")

pytestmark = pytest.mark.usefixtures("gpt2_workspace")


def edit_weights(changes):
    weights = {name: value.clone() for name, value in load_file(WEIGHTS).items()} | changes
    save_file({name: value for name, value in weights.items() if value is not None}, WEIGHTS)


def test_train_reports_on_stderr_and_writes_a_folder():
    out, err = gradatim(*TRAIN, "train.batch=2", "optimizer.schedule=linear", "optimizer.lr=3e-3")
    assert out == "Saved the model in output/model\n"
    assert re.search(r"^step 3/3  loss \d\.\d+  \d+ tokens/s  0:00 left$", err, re.MULTILINE)
    assert "\r" not in err
    written = sorted(path.name for path in Path("output").iterdir())
    assert written == [
        ".lock",
        "metrics.jsonl",
        "model",
        "report.html",
        "tensorboard",
        "trainer.json",
    ]
    assert list(metrics()[0]) == ["step", "loss", "grad_norm", "lr", "tokens", "seconds"]
    assert [(m["step"], m["tokens"]) for m in metrics()] == [(1, 32), (2, 32), (3, 32)]
    assert [m["lr"] for m in metrics()] == pytest.approx([3e-3, 2e-3, 1e-3])


def test_a_terminal_gets_a_bar():
    screen, terminal = pty.openpty()
    subprocess.run(["gradatim", *TRAIN], stderr=terminal, check=True)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO.
        while block := os.read(screen, 4096):
            shown += block
    os.close(screen)
    assert b"\r[################] step 3/3" in shown


def test_a_model_and_a_text_are_enough():
    gradatim("train", "model.name=model", "data.train=text.txt")
    tokens = len(Tokenizer.from_file("model/tokenizer.json").encode(small_models.make_text()))
    length = small_models.POSITIONS
    assert [m["tokens"] for m in metrics()] == [length] * (tokens // length)


def test_the_seed_decides_every_bit():
    first = trained_weights("a", *TRAIN)
    assert trained_weights("b", *TRAIN) == first
    assert trained_weights("c", *TRAIN, "train.seed=1") != first
    assert trained_weights("d", *TRAIN, "model.dropout=0") != first


@pytest.mark.parametrize("key", ["model.scan_layers=true", "model.checkpoint_modules=GPT2Block"])
def test_scanned_and_checkpointed_layers_train_alike(key):
    gradatim(*TRAIN, "output=plain")
    gradatim(*TRAIN, key)
    for name in ("loss", "grad_norm"):
        plain = [m[name] for m in metrics("plain")]
        assert [m[name] for m in metrics()] == pytest.approx(plain, rel=1e-5)


@pytest.mark.parametrize("large", ["batch", "weight"])
def test_the_process_keeps_to_the_least_budget(large, monkeypatch):
    keys = [*TRAIN[:3], "train.steps=2", "train.save_every=1", "train.batch=256"]
    if large == "weight":
        keys[-1] = "data.length=4"
        edit_config(vocab_size=600_000)
        WEIGHTS.unlink()
    least = int(re.search(r"memory_budget=(\d+)MiB", refusal(*keys, "train.memory_budget=1MiB"))[1])
    assert f"={least}MiB" in refusal(*keys, f"train.memory_budget={least - 1}MiB")
    # A child's peak starts at its parent's size, so a small process launches it.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    )
    command = [sys.executable, "-c", measure, "gradatim", *keys, f"train.memory_budget={least}MiB"]
    # The process is largest if it compiles its kernels, whatever ran before it.
    monkeypatch.setenv("GRADATIM_CACHE_DIR", str(Path("kernels").absolute()))
    assert least - 64 <= int(subprocess.check_output(command).split()[-1]) <= least


def test_a_budget_that_tokenizing_exceeds_is_refused():
    file = Path("model/tokenizer.json")
    file.write_text(file.read_text() + " " * 240_000_000)
    assert "Tokenizing" in refusal(*TRAIN, "train.memory_budget=240MiB")


def test_explain_lists_budgets_that_work():
    keys = ["explain", "--json", "model.name=model", "train.batch=256"]
    rows = json.loads(gradatim(*keys)[0])["budgets"]
    assert rows[-1]["budget_mib"] < rows[0]["budget_mib"]
    assert rows[-1]["predicted_seconds"] > rows[0]["predicted_seconds"]
    tight = json.loads(gradatim(*keys, f"train.memory_budget={rows[-1]['budget_mib']}MiB")[0])
    assert tight["process_bytes"] <= rows[-1]["budget_mib"] << 20
    assert "attention" in {value["op"] for value in tight["recomputed"]}
    assert "with a unit" in refusal(*keys, "train.memory_budget=2400")


def test_a_folder_without_weights_starts_from_random_ones():
    WEIGHTS.unlink()
    assert "random weights" in gradatim(*TRAIN)[1]
    uniform = torch.tensor(small_models.VOCABULARY).log().item()
    assert metrics()[0]["loss"] == pytest.approx(uniform, abs=0.15)


def test_a_saved_model_trains_on_and_is_never_replaced():
    saved = trained_weights("first", *TRAIN)
    again = [*TRAIN, "model.name=first/model"]
    assert "first/model already exists" in refusal(*again, "output=first")
    assert Path("first/model/model.safetensors").read_bytes() == saved
    assert len(metrics("first")) == 3
    assert trained_weights("second", *again, "optimizer.lr=0") == saved


def test_yaml_and_windows_files_say_the_same_as_the_command_line():
    def save_as_on_windows(path, text):
        Path(path).write_text(text, encoding="utf-8-sig", newline="\r\n")

    save_as_on_windows("windows.txt", small_models.make_text())
    save_as_on_windows(
        "run.yaml",
        "# A comment\nmodel: {name: model}\ndata:\n  train: 'windows.txt'\n  length: 16\n"
        "  shuffle: No\noptimizer:\ntrain.steps: 100\n",
    )
    expected = trained_weights("a", *TRAIN, "data.shuffle=false")
    assert trained_weights("b", "train", "run.yaml", "train.steps=3") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "data:\n  lenght: 8\n",
            'run.yaml:2: unknown key "data.lenght"; the nearest is data.length',
        ),
        ("model: gpt2\n", "the nearest is model.name"),
        ("train:\n  steps: 1\ntrain.steps: 2\n", "run.yaml:3: train.steps is set twice"),
        ("train:\n  steps:\n", "train.steps has no value"),
        ("data:\n  length: [a, b]\n", "data.length takes a single value"),
        ("data: &loop\n  data: *loop\n", 'unknown key "data.data"'),
        ("train.steps=3\n", "run.yaml:1: expected lines such as"),
        ("output: [\n", "not valid YAML"),
        pytest.param("[" * 100_000, "not valid YAML", id="deep"),
    ],
)
def test_a_mistake_in_yaml_is_placed(text, message):
    Path("run.yaml").write_text(text)
    assert message in refusal("train", "run.yaml")


def keys_in_help(command):
    table = gradatim(command, "--help")[0].split("MEANING\n")[1].split("\n\n")[0]
    return [tuple(line.split()[:2]) for line in table.splitlines()]


def test_help_and_the_manual_list_every_key_with_its_default():
    manual = (Path(__file__).parents[2] / "docs/fine-tuning/training.md").read_text()
    documented = re.findall(
        r"^\| `([a-z_.]+)` \| `?([^`|]+)`? \|",
        manual.split("## Keys")[1].split("##")[0],
        re.MULTILINE,
    )
    assert ("optimizer.lr", "5e-05") in documented
    listed = {command: keys_in_help(command) for command in ("train", "explain", "generate")}
    assert {row for rows in listed.values() for row in rows} == set(documented)
    assert ("temperature", "none") not in listed["train"]
    assert ("optimizer.lr", "5e-05") not in listed["generate"]
    assert keys_in_help("tokenize") == [("model.name", "none")]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.stepz=1", "the nearest is train.steps"),
        ("lr=1", "the nearest is optimizer.lr"),
        ("learning_rate=1", "the nearest is optimizer.lr"),
        ("data.seq_length=1", "the nearest is data.length"),
        ("Data.Train=x", "the nearest is data.train"),
        ("warmup_ratio=0.1", "the nearest is optimizer.warmup"),
        ("fp16=true", 'unknown key "fp16"; --help lists the keys'),
        ("train.optim=adamw", 'unknown key "train.optim"; --help'),
        ("report_to=wandb", 'unknown key "report_to"; --help'),
        ("train.epochs=0", "must be more"),
        ("optimizer.warmup=2.5", "a whole number of steps, or a fraction below 1"),
        ("--train.steps=1", "with no dashes"),
        ("train.steps", "expected key=value"),
        ("train.steps=0", "whole number from 1"),
        ("train.steps=1.5", "whole number"),
        ("train.seed=99999999999999999999", "whole number"),
        ("optimizer.lr=nan", "must be a number"),
        ("optimizer.lr=0,1", "must be a number"),
        ("optimizer.schedule=step", "constant, linear or cosine"),
        ("model.dropout=2", "from 0 to 1"),
        ("data.shuffle=maybe", "true or false"),
        ("output=", "output has no value"),
        ("output=text.txt", "cannot make the folder text.txt"),
        ("model.name=./nowhere", "cannot find the model './nowhere'"),
        ("model.name=nobody/nothing", "cannot find the model 'nobody/nothing'"),
        ("data.train=nothing.txt", "cannot read nothing.txt"),
        ("data.train=model/config.json", "config.json, line 1: the fields must be"),
        ("data.length=65", "has only 64 positions"),
        ("train.batch=1000000000", "past the limit"),
    ],
)
def test_a_bad_argument_is_explained(argument, message):
    assert message in refusal(*TRAIN, argument)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "no command"),
        (["trian"], 'unknown command "trian"'),
        (["train"], "add model.name="),
        (["train", "model.name=model"], "add data.train="),
        (["train", "nothing.yaml"], "cannot read nothing.yaml"),
        (["explain", "model.name=model", "--ir", "last"], "optimized"),
    ],
)
def test_a_bad_command_is_explained(args, message):
    assert message in refusal(*args)


BIAS = "transformer.ln_f.bias"
DAMAGE = {
    "it has 0 tokens": lambda: Path("text.txt").write_text(""),
    "text.txt is too short": lambda: Path("text.txt").write_text("the step"),
    "is out of range: vocab_size is 200": lambda: edit_config(vocab_size=200),
    'model_type is "bert"': lambda: edit_config(model_type="bert"),
    "n_head (5) must divide n_embd (36)": lambda: edit_config(n_head=5),
    "has no config.json": lambda: Path("model/config.json").unlink(),
    "has no tokenizer.json": lambda: Path("model/tokenizer.json").unlink(),
    "model/model.safetensors": lambda: WEIGHTS.write_bytes(WEIGHTS.read_bytes()[:-10]),
    "wte.weight has shape [300,36] and not [300,48]": lambda: edit_config(n_embd=48),
    "h.2.ln_1.weight is missing": lambda: edit_config(n_layer=3),
    "has no place in the model": lambda: edit_config(n_layer=1),
    "lm_head.weight is missing": lambda: edit_config(tie_word_embeddings=False),
    "lm_head.weight differ": lambda: edit_weights({"lm_head.weight": torch.ones(300, 36)}),
    "ln_f.bias is missing": lambda: edit_weights({BIAS: None}),
    "ln_f.bias holds i32": lambda: edit_weights({BIAS: torch.ones(36, dtype=torch.int32)}),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_model_or_text_is_explained(message):
    DAMAGE[message]()
    assert message in refusal(*TRAIN)


def test_a_tied_weight_may_be_stored_under_either_name_or_both():
    expected = trained_weights("first", *TRAIN)
    edit_weights({"lm_head.weight": load_file(WEIGHTS)["transformer.wte.weight"].clone()})
    assert trained_weights("both", *TRAIN) == expected
    edit_weights({"transformer.wte.weight": None})
    assert trained_weights("second", *TRAIN) == expected


def test_with_no_skips_a_loss_that_is_not_finite_stops_the_run():
    err = gradatim(*TRAIN, "train.steps=50", "optimizer.lr=1e9", "train.max_skips=0", status=1)[1]
    assert f"step {len(metrics()) + 1} is not finite" in err
    assert not Path("output/model").exists()
    assert "Replacing output/metrics.jsonl" in gradatim(*TRAIN)[1]
    assert len(metrics()) == 3


def test_explain_needs_only_the_configuration():
    parameters = sum(value.numel() for value in load_file(WEIGHTS).values())
    for file in Path("model").iterdir():
        if file.name != "config.json":
            file.unlink()
    explain = ["explain", "model.name=model", "data.length=16"]
    report = json.loads(gradatim(*explain, "--json")[0])
    assert (report["parameters"], report["length"]) == (parameters, 16)
    # The weights and two moments, in f32.
    assert report["peak_bytes"] > report["input_bytes"] >= 12 * parameters
    seconds = {row["name"]: row["seconds"] for row in report["passes"]}
    assert sum(seconds.values()) == pytest.approx(report["compile_seconds"])
    text = gradatim(*explain)[0]
    assert f"{parameters} parameters" in text
    assert all(f"\n{name} " in text for name in seconds)
    stages = [gradatim(*explain, "--ir", s)[0] for s in ("recorded", "optimized", "fused", "plan")]
    assert len(set(stages)) == 4
    assert all("transformer.h.1.mlp" in stage for stage in stages[1:])
    assert not Path("output").exists()


@pytest.mark.parametrize("text", ["", "the café falls\r\n雪 <|end|>"])
def test_tokenize_prints_the_ids_of_its_input(text):
    expected = Tokenizer.from_file("model/tokenizer.json").encode(text).ids
    for encoding in ("utf-8", "utf-8-sig"):
        out, _ = gradatim("tokenize", "model.name=model", stdin=text.encode(encoding))
        assert json.loads(out) == expected


def test_tokenize_refuses_what_is_not_utf8():
    assert "not UTF-8" in gradatim("tokenize", "model.name=model", stdin=b"caf\xe9", status=2)[1]


def recorded_ops(*args):
    report = json.loads(gradatim("explain", "--json", *args)[0])
    assert report["breaks"] == []
    return report["recorded_ops"]


def test_pure_modules_are_marked_by_class_however_the_list_is_written():
    Path("flow.yaml").write_text("model:\n  pure_modules: [GPT2MLP, LayerNorm]\n")
    Path("block.yaml").write_text("model.pure_modules:\n  - GPT2MLP\n  - LayerNorm\n")
    key = "model.pure_modules="
    ways = ["flow.yaml", "block.yaml", key + "[GPT2MLP, LayerNorm]", key + "GPT2MLP,LayerNorm"]
    (some,) = {recorded_ops(way, "model.name=model") for way in ways}
    assert recorded_ops("model.name=model") < some < recorded_ops("model.name=model", key + "[]")
    assert "its classes are Dropout, Embedding, GPT2Attention" in refusal(*TRAIN, key + "LlamaMLP")
    assert "must be a list" in refusal(*TRAIN, key + "[GPT2MLP,")


def test_pure_modules_change_neither_names_nor_results():
    trained_weights("pure", *TRAIN)
    trained_weights("plain", *TRAIN, "model.pure_modules=none")
    torch.testing.assert_close(
        load_file("pure" / WEIGHTS), load_file("plain" / WEIGHTS), atol=1e-4, rtol=0
    )
    for pure, plain in zip(metrics("pure"), metrics("plain"), strict=True):
        assert pure["loss"] == pytest.approx(plain["loss"], rel=1e-5)


def test_a_profile_has_backward_events_under_their_module():
    small_models.save_model(Path("llama"), "llama", num_hidden_layers=4)
    out, _ = gradatim(*TRAIN, "model.name=llama", "profile=true")
    assert re.search(r"GFLOP/s +GB/s", out)
    events = json.loads(Path("output/trace.json").read_text())["traceEvents"]

    enclosing, under_mlp = [], []
    for event in events:
        while enclosing and event["ts"] >= enclosing[-1]["ts"] + enclosing[-1]["dur"]:
            enclosing.pop()
        if enclosing:
            assert event["ts"] + event["dur"] <= enclosing[-1]["ts"] + enclosing[-1]["dur"]
        if {"backward", "model.layers.3.mlp"} <= {parent["name"] for parent in enclosing}:
            under_mlp.append(event["name"].split()[0])
        enclosing.append(event)
    assert {"matmul", "fusion"} <= set(under_mlp)
    assert all(event["args"]["scope"] for event in events if "args" in event)


def test_the_nan_check_names_the_module():
    edit_weights({"transformer.h.1.ln_2.weight": torch.full([36], torch.nan)})
    _, err = gradatim(*TRAIN, "train.check_nan=true", status=1)
    assert re.search(r"with a NaN\n  at .*, in transformer\.h\.1\.ln_2", err)
