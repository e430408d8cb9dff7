"""LoRA follows PEFT, and each reads what the other saves."""

import json
import shutil
import subprocess
from pathlib import Path

import command_line
import parity
import peft
import pytest
import small_models
import torch
from command_line import edit_json
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

DATA = ["data.train=text.txt", "data.length=16", "train.steps=3", "optimizer.lr=1e-2"]
ADAPTER_FILE = "adapter_model.safetensors"
TOKENS = torch.arange(20)[None]

# Each is an architecture, how the model differs from the usual, and PEFT's settings.
CASES = {
    "llama-tied-bf16": (
        "llama",
        {"tie_word_embeddings": True, "dtype": torch.bfloat16, "max_shard_size": "30KB"},
        {"target_modules": "all-linear"},
    ),
    "qwen3-f16-rslora": (
        "qwen3",
        {"dtype": torch.float16},
        {"target_modules": ["q_proj", "mlp.down_proj"], "use_rslora": True},
    ),
    "gpt2": ("gpt2", {}, {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True}),
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    return small_models.save_model(folder, "llama", torch.bfloat16, tie_word_embeddings=True)


@pytest.fixture(autouse=True)
def workspace(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    shutil.copytree(original, "model")
    Path("text.txt").write_text(small_models.make_text(), encoding="utf-8")


def gradatim(*args, status=0, stdin=""):
    result = subprocess.run(["gradatim", *args], input=stdin, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


def train(output, *args):
    gradatim("train", "model.name=model", "lora.rank=4", *DATA, *args, f"output={output}")
    return Path(output, "model")


@pytest.mark.parametrize("data", ["text.txt", "chats.jsonl"])
@pytest.mark.parametrize("case", CASES)
def test_ten_steps_follow_peft_from_the_same_adapter(case, data, tmp_path):
    small_models.save_chats(Path("chats.jsonl"), count=6)
    kind, settings, lora = CASES[case]
    base = small_models.save_model(tmp_path / "base", kind, **settings)
    start = small_models.save_adapter(tmp_path / "start", base, r=3, lora_alpha=5, **lora)
    run = parity.Run(str(start), Path(data), length=37, batch=3, lr=5e-3, weight_decay=0.5)

    ours = parity.train_with_gradatim(run, tmp_path / "run")
    theirs, trained = parity.train_with_transformers(run)
    for name, error in parity.errors(ours, theirs).items():
        assert error <= parity.BOUNDS[name], name
    assert ours[-1]["loss"] < ours[0]["loss"] - 0.2
    saved = parity.load_model("run/model")
    torch.testing.assert_close(saved(TOKENS).logits, trained(TOKENS).logits, atol=2e-3, rtol=0)


def assert_first_loss_is_that_of(reference, name):
    """Also returns the saved model's folder."""
    gradatim("train", f"model.name={name}", *DATA, "train.batch=1", "data.shuffle=false")
    ids = torch.tensor([AutoTokenizer.from_pretrained("model")(small_models.make_text()).input_ids])
    expected = reference(ids[:, :16], labels=ids[:, :16]).loss.item()
    assert command_line.metrics()[0]["loss"] == pytest.approx(expected, abs=1e-4)
    return Path("output/model")


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def test_a_regular_expression_may_name_the_targets():
    pattern = r"(?:.*?(?:self_attn|mlp).*?(?:q_proj|up_proj))"
    folder = small_models.save_adapter(Path("adapter"), Path("model"), target_modules=pattern)
    assert_first_loss_is_that_of(parity.load_model(str(folder)), folder)


def test_spare_targets_are_passed_over():
    targets = ["q_proj", "query_key_value", "9.mlp.up_proj"]
    folder = small_models.save_adapter(Path("adapter"), Path("model"), target_modules=targets)
    assert_first_loss_is_that_of(load(folder), folder)
    assert gradatim("generate", "model.name=adapter", "prompt=the", "tokens=2")
    for refused in (["query_key_value"], ["q_proj", "embed_tokens"]):
        edit_json(folder / "adapter_config.json", target_modules=refused)
        assert f"'{refused[-1]}' is not a layer" in gradatim(
            "explain", "model.name=adapter", status=2
        )


def test_an_adapter_beside_a_model_adapts_that_model():
    folder = small_models.save_adapter(Path("adapter"), Path("model"), target_modules=["q_proj"])
    # A config.json alone is no model.
    shutil.copy("model/config.json", folder)
    assert train("alone", "model.name=adapter", "lora.rank=8").joinpath(ADAPTER_FILE).exists()

    small_models.save_model(folder, "llama", rms_norm_eps=0.1)
    saved = assert_first_loss_is_that_of(load(folder), folder)
    Path("output").rename("first")
    saved = Path("first", saved.name)
    assert load(saved).config.rms_norm_eps == 0.1
    assert_first_loss_is_that_of(load(saved), saved)


@pytest.mark.parametrize("shard_size", ["1GB", "30KB"])
def test_config_json_may_name_the_weights(shard_size):
    other = small_models.save_model(Path("other"), "llama", max_shard_size=shard_size)
    [file] = list(other.glob("*.index.json")) or other.glob("*.safetensors")
    name = file.name.replace("model", "tuned")
    file.rename(other / name)
    shutil.copy("model/model.safetensors", other)
    edit_json(other / "config.json", transformers_weights=name)
    saved = assert_first_loss_is_that_of(load(other), other)
    assert not hasattr(load(saved).config, "transformers_weights")

    (other / name).unlink()
    assert f"has no {name}" in gradatim("train", "model.name=other", *DATA, "output=x", status=2)


def test_keys_are_named_as_peft_names_them():
    folder = train("run", "lora.targets=q_proj")
    file = folder / ADAPTER_FILE
    weights = {name: value.clone() for name, value in load_file(file).items()}
    assert weights["base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight"].shape == (
        4,
        48,
    )
    loaded = peft.get_peft_model_state_dict(parity.load_model(str(folder)))
    torch.testing.assert_close(loaded, weights, atol=0, rtol=0)

    save_file({k.replace("model.layers", "layers"): v for k, v in weights.items()}, file)
    message = gradatim("train", f"model.name={folder}", *DATA, status=2)
    assert "base_model.model.layers.0.self_attn.q_proj.lora_A.weight has no place" in message


def test_a_merged_model_equals_the_base_with_its_adapter():
    adapter, merged = train("apart"), train("merged", "lora.merge=true")
    model, problems = AutoModelForCausalLM.from_pretrained(merged, output_loading_info=True)
    assert not any(problems.values())
    expected = parity.load_model(str(adapter))(TOKENS).logits
    torch.testing.assert_close(model(TOKENS).logits, expected, atol=1e-4, rtol=0)
    assert (expected - parity.load_model("model")(TOKENS).logits).abs().max() > 0.1


def test_an_adapter_serves_as_a_model_from_any_folder(monkeypatch):
    folder = train("run").absolute()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    name = f"model.name={folder}"
    ids = AutoTokenizer.from_pretrained(folder)("the slope").input_ids
    assert json.loads(gradatim("tokenize", name, stdin="the slope")) == ids

    gradatim("export", name, "data.length=8")
    manifest = gradatim("inspect", "--json", "output/step.gstep")
    assert "optimizer.mean.model.layers.0.mlp.up_proj.lora_B.weight" in manifest
    assert "optimizer.mean.model.layers.0.mlp.up_proj.weight" not in manifest
    assert "has 4" in gradatim("explain", name, "lora.rank=5", status=2)


def test_frozen_weights_take_only_their_stored_bytes():
    """Before any are read, and although the vocabulary makes one far larger than all else."""
    Path("model/model.safetensors").unlink()
    edit_json(Path("model/config.json"), vocab_size=200_000)
    plan = json.loads(
        gradatim("explain", "--json", "model.name=model", "lora.rank=4", "data.length=4")
    )
    assert plan["input_bytes"] < 2.05 * plan["parameters"]
    assert plan["arena_bytes"] + plan["scratch_bytes"] < plan["parameters"]


def test_weights_may_be_misaligned_and_of_another_type_than_declared():
    expected = (train("aligned") / ADAPTER_FILE).read_bytes()
    edit_json(Path("model/config.json"), dtype="float32")
    file = Path("model/model.safetensors")
    data = file.read_bytes()
    size = int.from_bytes(data[:8], "little")
    file.write_bytes(
        (size + 1).to_bytes(8, "little") + data[8 : 8 + size] + b" " + data[8 + size :]
    )
    assert (train("misaligned") / ADAPTER_FILE).read_bytes() == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("use_dora", True),
        ("rank_pattern", {"q_proj": 2}),
        ("layers_to_transform", 0),
        ("modules_to_save", ["lm_head"]),
        ("bias", "all"),
        ("lora_alpha", None),
        ("init_lora_weights", "pissa"),
        ("target_modules", 7),
        ("peft_type", "IA3"),
        ("base_model_name_or_path", "./gone"),
        ("a_future_variant", True),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(key, value):
    folder = small_models.save_adapter(Path("adapter"), Path("model"), target_modules=["q_proj"])
    edit_json(folder / "adapter_config.json", **{key: value})
    assert key in gradatim("explain", "model.name=adapter", status=2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("lora.rank=2 lora.targets=c_attn", "down_proj, gate_proj, k_proj, o_proj, q_proj"),
        ("lora.rank=2 lora.targets=none", "lora.targets is empty"),
        ("lora.alpha=4", "need lora.rank"),
    ],
)
def test_bad_keys_get_a_remedy(keys, message):
    assert message in gradatim("explain", "model.name=model", *keys.split(), status=2)
