"""Each family trains and generates as it does in transformers, on the CPU and on a GPU."""

import json
from pathlib import Path

import parity
import pytest
import small_models
import small_tokenizers
import torch
from command_line import assert_same_metrics, gradatim, metrics
from test_device_cuda import use_gpu
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT = "the slope of a café falls 雪 12 of the step"
TOKENS = torch.arange(3, 43)[None]
DEVICES = ["cpu", "cuda"]

# The original contexts leave frequencies in each band, and lie within the texts.
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0, "beta_fast": 2.0}
YARN |= {"beta_slow": 0.5, "original_max_position_embeddings": 16}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "short_factor": [1.0, 1.2, 1.5, 2.0],
    "long_factor": [1.5, 3.0, 5.0, 9.0],
    "partial_rotary_factor": 0.7,
}
GEMMA_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1000.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
}
PHI4 = {"rope_parameters": LONGROPE, "original_max_position_embeddings": 32}
# By the kind of tokenizer, which also gives the model_type.
FAMILIES = {
    "gemma3": {"rope_parameters": GEMMA_ROPES, "dtype": torch.bfloat16},
    "mistral": {},
    "phi3": {"sliding_window": 11, "num_key_value_heads": 4},
    "phi4": PHI4 | {"tie_word_embeddings": True},
    "smollm3": {"rope_parameters": YARN},
    "qwen3_5": {"dtype": torch.bfloat16},
}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_gpu(monkeypatch)
    Path("text.txt").write_text(small_models.make_text(), encoding="utf-8")


def save_family(family):
    save_tokenizer, kind = small_tokenizers.KINDS[family]
    settings = {"vocab_size": small_tokenizers.VOCABULARY} | FAMILIES[family]
    folder = small_models.save_model(Path("model").absolute(), kind, **settings)
    (folder / "chat_template.jinja").unlink()
    save_tokenizer(folder)
    return folder


def assert_follows_transformers(start, *keys, length=37, devices=DEVICES, steps=10):
    run = parity.Run(str(start), Path("text.txt"), length=length, batch=2, steps=steps, lr=2e-3)
    theirs, trained = parity.train_with_transformers(run)
    for device in devices:
        output = Path(f"{device}-{length}")
        ours = parity.train_with_gradatim(
            run, output, f"device={device}", "train.precision=f32", *keys
        )
        for name, error in parity.errors(ours, theirs).items():
            assert error <= parity.BOUNDS[name], (device, name)
        saved = parity.load_model(str(output / "model"))
        torch.testing.assert_close(saved(TOKENS).logits, trained(TOKENS).logits, atol=5e-3, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_ten_steps_follow_transformers(family):
    assert_follows_transformers(save_family(family))
    _, problems = AutoModelForCausalLM.from_pretrained("cpu-37/model", output_loading_info=True)
    assert not any(problems.values())


@pytest.mark.parametrize("family", FAMILIES)
def test_ten_steps_of_lora_follow_peft(family):
    base = save_family(family)
    adapter = small_models.save_adapter(Path("start"), base, r=3, target_modules="all-linear")
    assert_follows_transformers(adapter)


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_and_greedy_text_are_those_of_transformers(family):
    folder = save_family(family)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = small_models.make_text()
    ids = gradatim("tokenize", "model.name=model", stdin=text.encode())[0]
    assert json.loads(ids) == tokenizer(text).input_ids

    # With no cache, since transformers' is wrong once a longrope text passes the original context.
    chat = [{"role": "user", "content": PROMPT[:12]}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    length = prompt.input_ids.shape[1]
    made = parity.load_model("model").generate(
        prompt.input_ids,
        do_sample=False,
        use_cache=False,
        max_new_tokens=30,
        eos_token_id=[0, tokenizer.eos_token_id],
    )[0, length:]
    assert length < 32 < length + len(made)
    expected = tokenizer.decode(made, skip_special_tokens=True) + "\n"
    for device in DEVICES:
        keys = [f"prompt={PROMPT[:12]}", "tokens=30", "temperature=0", f"device={device}"]
        assert gradatim("generate", "model.name=model", *keys)[0] == expected


QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1}
UNTRUNCATED_YARN = YARN | {"truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5}


@pytest.mark.parametrize(
    ("kind", "settings", "length"),
    [
        ("qwen2", QWEN_WINDOW | {"rope_parameters": UNTRUNCATED_YARN}, 37),
        ("ministral", {"rope_parameters": YARN | {"attention_factor": 1.5}}, 37),
        ("phi3", PHI4, 32),
        ("qwen3_5_text", {"attention_bias": True, "linear_conv_kernel_dim": 2}, 64),
    ],
)
def test_other_settings_follow_transformers_with_scanned_layers(kind, settings, length):
    folder = small_models.save_model(Path("model"), kind, **settings)
    keys = {"length": length, "devices": ["cpu"], "steps": 2}
    assert_follows_transformers(folder, "model.scan_layers=true", **keys)


def test_gemma_as_transformers_4_described_it():
    folder = save_family("gemma3")
    config = json.loads((folder / "config.json").read_text())
    for key in ("rope_parameters", "layer_types"):
        del config[key]
    config |= {"rope_theta": 300.0, "rope_local_base_freq": 20.0, "sliding_window_pattern": 2}
    config |= {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}
    (folder / "config.json").write_text(json.dumps(config))
    assert_follows_transformers(folder, "model.scan_layers=true", devices=["cpu"], steps=1)


def test_a_delta_net_trains_in_bf16_and_on_ranks():
    save_family("qwen3_5")
    small_models.save_chats(Path("chats.jsonl"))
    train = ["train", "model.name=model", "data.train=chats.jsonl", "data.pack=true"]
    train += ["data.length=64", "train.steps=2", "optimizer.lr=1e-3"]
    gradatim(*train, "train.batch=2", "output=plain")
    sharded = ["cluster.ranks=2", "model.sharding=zero3"]
    gradatim(*train, *sharded, "model.checkpoint_modules=GatedDeltaNet", "output=ranks")
    assert_same_metrics("ranks", "plain", rel=1e-4)
    gradatim(*train, "train.batch=2", "device=cuda", "output=bf16")
    for ours, exact in zip(metrics("bf16"), metrics("plain"), strict=True):
        assert ours["loss"] == pytest.approx(exact["loss"], rel=0.01)
        assert ours["grad_norm"] == pytest.approx(exact["grad_norm"], rel=0.05)
