"""Small models in folders, as transformers saves them, and a text to train them on."""

import json
import random
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY = 300
POSITIONS = 64
CHAT_TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}<|end|>{% endfor %}"
    "{{ '<assistant>' if add_generation_prompt }}"
)

# The sizes are off the vector width on purpose.
LLAMA = {
    "hidden_size": 48,
    "intermediate_size": 70,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": POSITIONS,
}
GPT2 = {"n_embd": 36, "n_layer": 2, "n_head": 3, "n_positions": POSITIONS}
# Windows are shorter than the sequences, and neighbouring layers both agree and differ.
LOCAL_AND_GLOBAL = {
    "num_hidden_layers": 3,
    "sliding_window": 9,
    "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
}
DELTA_NET = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 10,
    "linear_value_head_dim": 6,
    # A head's first output is a multiple of one dot product, and is then normalized. With the usual
    # eps that is almost a step function, and transformers in f32 parts from itself in f64.
    "rms_norm_eps": 1e-2,
}
SIZES = {
    "llama": LLAMA,
    "qwen2": LLAMA,
    "qwen3": LLAMA | {"head_dim": 14},
    "gpt2": GPT2,
    "mistral": LLAMA | {"sliding_window": 9},
    "ministral": LLAMA | LOCAL_AND_GLOBAL | {"head_dim": 12},
    "smollm3": LLAMA | {"no_rope_layer_interval": 2, "pad_token_id": None},
    "phi3": LLAMA | {"pad_token_id": None},
    "gemma3_text": LLAMA | LOCAL_AND_GLOBAL | {"head_dim": 16, "query_pre_attn_scalar": 9},
    "qwen3_5_text": LLAMA | DELTA_NET,
}


def make_text(words: int = 150) -> str:
    choices = ["the", "step", "of", "a", "slope", "falls", "12", "café", "雪", ".\n", "<|end|>"]
    return " ".join(random.Random(0).choices(choices, k=words)) + "\n"


def save_chats(path: Path, count: int = 11) -> None:
    """Their replies differ in length, so that a mean of means is not the mean over tokens."""
    words = make_text().replace("<|end|>", "").split()
    with path.open("w", encoding="utf-8") as file:
        for i in range(count):
            question, reply = words[i : i + 2], words[2 * i : 2 * i + 1 + i * 5 % 6]
            turns = {"user": " ".join(question), "assistant": " ".join(reply)}
            messages = [{"role": role, "content": text} for role, text in turns.items()]
            print(json.dumps({"messages": messages}), file=file)


def save_tokenizer(folder: Path) -> None:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 20,
        special_tokens=["<|end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([make_text()], trainer)
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|end|>", chat_template=CHAT_TEMPLATE
    ).save_pretrained(folder)


def roughened(model: torch.nn.Module) -> torch.nn.Module:
    """As they start, biases are zero and attention is flat, which would hide mistakes in either."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter += 0.15 * torch.randn_like(parameter)
            # Most of a new DeltaNet's heads forget within a token or two.
            if name.endswith("A_log"):
                parameter -= 6 * torch.linspace(0, 1, len(parameter))
    return model


def save_model(
    folder: Path,
    kind: str,
    dtype: torch.dtype = torch.float32,
    max_shard_size: str = "1GB",
    **settings: Any,
) -> Path:
    torch.manual_seed(0)
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0}
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(kind, **(tokens | SIZES[kind] | settings))
    )
    roughened(model).to(dtype).save_pretrained(folder, max_shard_size=max_shard_size)
    save_tokenizer(folder)
    return folder


def poison_token(folder: Path) -> None:
    """Changes a GPT-2 so that any sequence with a "!" has a loss that is not finite."""
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": False}))
    file = folder / "model.safetensors"
    weights = {name: value.clone() for name, value in load_file(file).items()}
    weights["lm_head.weight"] = weights["transformer.wte.weight"].clone()
    token = Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id("!")
    weights["transformer.wte.weight"][token] = torch.inf
    save_file(weights, file)


def save_poisoned_run(folder: Path) -> list[str]:
    """Returns the keys for three steps of two sequences, where the second step is not finite."""
    poison_token(folder / "model")
    texts = ["the", "step", "of a", "a!b", "slope", "falls"]
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    return ["model.name=model", "data.train=texts.jsonl", "data.shuffle=false", "train.steps=3"]


def save_adapter(folder: Path, base: Path, **settings: Any) -> Path:
    """As PEFT saves it, and with a B that is not zero, so that it changes the model at once."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **settings)
    peft.get_peft_model(model, config).save_pretrained(folder)
    return folder
