"""Training follows transformers, and what it saves loads there."""

import parity
import pytest
import small_models
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    # Leaves frequencies in each of the three bands.
    "original_max_position_embeddings": 32,
}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 100.0, "factor": 3.0}

# Each is an architecture, how the model differs from the usual, and how the run does.
CASES = {
    "llama-tied-bf16-padding": (
        "llama",
        {"tie_word_embeddings": True, "dtype": torch.bfloat16, "pad_token_id": 0},
        {"schedule": "cosine", "warmup": 2},
    ),
    "llama-biases-sharded": (
        "llama",
        {
            "attention_bias": True,
            "mlp_bias": True,
            "head_dim": 10,
            "rope_parameters": LINEAR_ROPE,
            "max_shard_size": "50KB",
        },
        {"schedule": "linear", "clip": 0},
    ),
    "llama3-rope": ("llama", {"rope_parameters": LLAMA3_ROPE}, {}),
    "qwen2-f16": ("qwen2", {"dtype": torch.float16}, {}),
    "qwen3-tied": ("qwen3", {"tie_word_embeddings": True}, {}),
    "qwen3-biases": ("qwen3", {"attention_bias": True}, {}),
    "gpt2": ("gpt2", {}, {}),
}


def check_parity(model, tmp_path, **options):
    text = tmp_path / "text.txt"
    text.write_text(small_models.make_text(), encoding="utf-8")
    # Each tokenizer makes its own number of sequences.
    for length in (37, 39):
        run = parity.Run(
            str(model), text, length=length, batch=3, lr=2e-3, weight_decay=0.5, **options
        )
        data = parity.batches(run)
        if len(data[-1]) < run.batch:
            break
    assert len(data) < run.steps, "the run must cross an epoch"
    assert len(data[-1]) < run.batch, "an epoch must end in a short batch"

    ours = parity.train_with_gradatim(run, tmp_path / "run")
    theirs, trained = parity.train_with_transformers(run)
    for name, error in parity.errors(ours, theirs).items():
        assert error <= parity.BOUNDS[name], name
    assert ours[-1]["loss"] < ours[0]["loss"] - 0.5

    folder = tmp_path / "run/model"
    saved, problems = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values())
    tokens = data[0][:, 0]
    torch.testing.assert_close(saved(tokens).logits, trained(tokens).logits, atol=2e-3, rtol=0)
    assert AutoTokenizer.from_pretrained(folder).chat_template == small_models.CHAT_TEMPLATE


@pytest.mark.parametrize("case", CASES)
def test_ten_adamw_steps_follow_transformers(case, tmp_path):
    kind, settings, options = CASES[case]
    check_parity(small_models.save_model(tmp_path / "model", kind, **settings), tmp_path, **options)


def test_gpt2_as_first_published(tmp_path):
    """Its names have no prefix, and it holds each layer's causal mask."""
    model = small_models.save_model(tmp_path / "model", "gpt2")
    file = model / "model.safetensors"
    weights = {k.removeprefix("transformer."): v.clone() for k, v in load_file(file).items()}
    weights["h.0.attn.bias"] = torch.ones(1, 1, 64, 64).tril()
    weights["h.0.attn.masked_bias"] = torch.tensor(-1e4)
    save_file(weights, file, metadata={"format": "pt"})
    check_parity(model, tmp_path)
