"""The text model of a checkpoint that also has a vision tower."""

import json
from pathlib import Path

import parity
import peft
import pytest
import small_models
import torch
from command_line import gradatim, metrics
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

TOKENS = torch.arange(3, 33)[None]
TOWER = {"hidden_size": 16, "intermediate_size": 16}
PATCHES = TOWER | {
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 8,
    "patch_size": 4,
}
KINDS = {
    "gemma3": ("gemma3_text", PATCHES, {"mm_tokens_per_image": 4}),
    "mistral3": ("mistral", PATCHES, {"tie_word_embeddings": False}),
    "qwen3_5": ("qwen3_5_text", TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 48}, {}),
}
TRAIN = ["train", "data.train=text.txt", "data.length=20", "data.shuffle=false", "train.steps=2"]


@pytest.fixture(params=KINDS)
def kind(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(small_models.make_text(), encoding="utf-8")
    text_type, tower, settings = KINDS[request.param]
    text = small_models.SIZES[text_type] | {"vocab_size": small_models.VOCABULARY}
    config = AutoConfig.for_model(
        request.param, text_config=text, vision_config=dict(tower), image_token_id=299, **settings
    )
    torch.manual_seed(0)
    small_models.roughened(AutoModelForImageTextToText.from_config(config)).save_pretrained("model")
    small_models.save_tokenizer(Path("model"))
    return request.param


def whole_model():
    return AutoModelForImageTextToText.from_pretrained(Path("model").absolute()).eval()


def assert_first_loss_is_that_of(model, output):
    tokens = parity.batches(parity.Run("model", Path("text.txt"), length=20))[0][:, 0]
    loss = model(input_ids=tokens, labels=tokens).loss.item()
    assert metrics(output)[0]["loss"] == pytest.approx(loss, abs=1e-4)


def test_the_text_model_trains_and_is_saved_alone(kind):
    weights = {name: value.clone() for name, value in load_file("model/model.safetensors").items()}
    save_file(weights | {"mtp.fc.weight": torch.ones(2)}, "model/model.safetensors")
    gradatim(*TRAIN, "model.name=model", "optimizer.lr=0")
    assert_first_loss_is_that_of(whole_model(), "output")
    saved, problems = AutoModelForCausalLM.from_pretrained("output/model", output_loading_info=True)
    assert not any(problems.values())
    assert json.loads(Path("output/model/config.json").read_text())["model_type"] == KINDS[kind][0]
    torch.testing.assert_close(saved(TOKENS).logits, whole_model()(TOKENS).logits)


@pytest.mark.filterwarnings("error:.*missing adapter keys")
def test_adapters_pass_to_and_from_peft(kind):
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    start = peft.get_peft_model(whole_model(), config).eval()
    start.save_pretrained("start")
    gradatim(*TRAIN, "model.name=start", "optimizer.lr=0", "train.save_every=2")
    assert_first_loss_is_that_of(start, "output")

    gradatim("consolidate", "output", "consolidated")
    gradatim("merge", "output/model", "merged")
    expected = start(input_ids=TOKENS).logits
    for folder in ("output/model", "consolidated"):
        base = (
            whole_model() if kind == "mistral3" else AutoModelForCausalLM.from_pretrained("model")
        )
        logits = peft.PeftModel.from_pretrained(base, folder)(input_ids=TOKENS).logits
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        parity.load_model("merged")(TOKENS).logits, expected, atol=1e-4, rtol=0
    )


def test_settings_are_found_where_published_checkpoints_keep_them(kind):
    config = json.loads(Path("model/config.json").read_text())
    config["text_config"]["eos_token_id"] = 66
    config["tie_word_embeddings"] = True
    del config["text_config"]["max_position_embeddings"]
    Path("model/config.json").write_text(json.dumps(config))
    Path("model/generation_config.json").unlink()
    Path("model/chat_template.jinja").unlink()
    template = {"chat_template": small_models.CHAT_TEMPLATE}
    Path("model/chat_template.json").write_text(json.dumps(template))
    small_models.save_chats(Path("chats.jsonl"))
    gradatim("train", "model.name=model", "data.train=chats.jsonl", "train.steps=1")

    saved = Path("output/model")
    assert (saved / "chat_template.jinja").read_text() == small_models.CHAT_TEMPLATE
    assert json.loads((saved / "generation_config.json").read_text())["eos_token_id"] == [66, 0]
    usual = AutoConfig.for_model(KINDS[kind][0]).max_position_embeddings
    assert json.loads((saved / "config.json").read_text())["max_position_embeddings"] == usual
