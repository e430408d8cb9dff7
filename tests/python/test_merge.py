"""`gradatim merge` gives what PEFT's merge_and_unload does."""

import json
from pathlib import Path

import peft
import pytest
import small_models
import torch
from command_line import gradatim, refusal
from transformers import AutoModelForCausalLM, AutoTokenizer


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.mark.parametrize(
    ("kind", "stored", "settings", "targets"),
    [
        ("qwen2", torch.bfloat16, {"tie_word_embeddings": True}, ["q_proj", "down_proj"]),
        ("gpt2", torch.float16, {"max_shard_size": "30KB"}, ["c_attn", "c_proj"]),
    ],
)
def test_the_weights_equal_pefts_in_either_type(kind, stored, settings, targets):
    base = small_models.save_model(Path("base"), kind, stored, **settings)
    (base / "tokenizer.model").write_bytes(bytes(range(256)))
    lora = {"target_modules": targets, "fan_in_fan_out": kind == "gpt2", "lora_alpha": 5}
    small_models.save_adapter(Path("adapter"), base, **lora)
    wide = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    expected = peft.PeftModel.from_pretrained(wide, "adapter").merge_and_unload().state_dict()

    for folder, options, dtype in [("a/", [], stored), ("b", ["--dtype", "f32"], torch.float32)]:
        gradatim("merge", "adapter", folder, *options)
        model, problems = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
        assert not any(problems.values())
        assert f"torch.{json.loads(Path(folder, 'config.json').read_text())['dtype']}" == str(dtype)
        rounded = {name: value.to(dtype) for name, value in expected.items()}
        torch.testing.assert_close(model.state_dict(), rounded)
        assert Path(folder, "tokenizer.model").read_bytes() == bytes(range(256))
        assert AutoTokenizer.from_pretrained(folder).chat_template == small_models.CHAT_TEMPLATE


def test_bad_arguments_change_nothing():
    base = small_models.save_model(Path("base"), "llama")
    small_models.save_adapter(Path("adapter"), base, target_modules=["q_proj"])
    assert "base already exists" in refusal("merge", "adapter", "base")
    assert "name an adapter" in refusal("merge", "base", "merged")
    (base / "model.safetensors").unlink()
    assert "has no weights" in refusal("merge", "adapter", "merged")


def test_the_template_for_tools_outlasts_a_checkpoint_and_a_merge():
    templates = {"default": small_models.CHAT_TEMPLATE, "tool_use": "{{ tools }}"}
    small_models.save_model(Path("model"), "llama")
    Path("text.txt").write_text(small_models.make_text(), encoding="utf-8")
    AutoTokenizer.from_pretrained("model", chat_template=templates).save_pretrained("model")
    keys = ["data.train=text.txt", "data.length=8", "train.steps=1", "train.save_every=1"]
    gradatim("train", "model.name=model", "lora.rank=2", *keys)
    gradatim("consolidate", "output", "adapter")
    gradatim("merge", "adapter", "merged")
    assert AutoTokenizer.from_pretrained("merged").chat_template == templates


def test_a_merged_model_is_prompted_and_stops_as_its_adapter_was_trained():
    small_models.save_model(Path("model"), "llama", eos_token_id=7)
    Path("pairs.jsonl").write_text('{"prompt": "the", "completion": " step"}\n')
    gradatim("train", "model.name=model", "lora.rank=2", "data.train=pairs.jsonl")
    gradatim("merge", "output/model", "merged")
    settings = json.loads(Path("merged/generation_config.json").read_text())
    assert (settings["eos_token_id"], settings["gradatim_prompt_format"]) == ([7, 0], "plain")
