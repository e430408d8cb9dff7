"""Gradatim::hub against transformers and PEFT. tests/pretrained/main.cpp is its other side."""

import json
import subprocess

import peft
import pytest
import small_models
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def tune(*arguments):
    return subprocess.run(["tune_pretrained", *arguments], capture_output=True, text=True)


def greedy_answer(model, tokenizer):
    chat = [{"role": "user", "content": "the step"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    ids = model.generate(**prompt, max_new_tokens=8, do_sample=False)
    return tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return small_models.save_model(tmp_path_factory.mktemp("llama"), "llama", torch.bfloat16)


@pytest.mark.parametrize("mode", ["whole", "lora", "merged"])
def test_a_model_is_loaded_tuned_sampled_and_saved(base, mode, tmp_path):
    result = tune(base, mode, tmp_path / "tuned")
    assert result.returncode == 0, result.stderr
    ours = json.loads(result.stdout)
    tokenizer = AutoTokenizer.from_pretrained(base)
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    assert ours["ids"] == tokenizer.encode(ours["text"])
    assert ours["text"] == "the café<|end|>"
    assert ours["before"] == greedy_answer(model, tokenizer)

    tokens, labels = (torch.tensor(ours[key]).view(2, 48) for key in ("tokens", "labels"))
    learned = [tokenizer.decode(row[row >= 0]) for row in labels]
    assert learned == ["a slope falls<|end|>", "12<|end|>"]
    assert ours["losses"][0] == pytest.approx(model(tokens, labels=labels).loss.item(), rel=1e-4)
    assert ours["is_training"]

    if mode == "lora":
        tuned = peft.PeftModel.from_pretrained(model, tmp_path / "tuned")
    else:
        tuned = AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    assert ours["last_loss"] == pytest.approx(tuned(tokens, labels=labels).loss.item(), abs=1e-4)
    assert ours["after"] == greedy_answer(tuned, tokenizer) == "a slope falls"
    assert ours["streamed"] == ours["reloaded"] == ours["after"]
    assert len(set(ours["samples"])) == 3
    assert ours["samples"][2] == ours["samples"][3]
    causes = ["already exists", "the length is 5", "nothing to learn", "human", "temperature"]
    assert all(cause in error for cause, error in zip(causes, ours["errors"], strict=True))
    assert ("the other weights have changed" in ours["changed_base"]) == (mode != "whole")


def test_an_adapter_on_4_bits_remembers_them_and_trains_further(base, tmp_path):
    first = json.loads(tune(base, "qlora", tmp_path / "first").stdout)
    assert first["reloaded"] == first["after"] == "a slope falls"
    second = json.loads(tune(tmp_path / "first", "whole", tmp_path / "second").stdout)
    assert second["losses"][0] == pytest.approx(first["last_loss"], rel=1e-4)
    assert (tmp_path / "second/adapter_model.safetensors").exists()
    assert "an adapter already" in tune(tmp_path / "first", "lora", tmp_path / "third").stderr


def test_a_folder_without_weights_is_refused(tmp_path):
    folder = small_models.save_model(tmp_path / "model", "llama")
    (folder / "model.safetensors").unlink()
    assert "allow_random_weights" in tune(folder, "whole", tmp_path / "tuned").stderr
