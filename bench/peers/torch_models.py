"""Unmodified models from transformers, torchvision and PyTorch, each with a batch and a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

NAMES = ("llama", "gpt2", "bert", "vit", "resnet18", "lstm")


@dataclass
class Task:
    model: nn.Module
    loss: Callable[..., Tensor]
    batch: tuple[Tensor, ...]


def transformer(name: str, tiny: bool, dropout: float) -> Task:
    import transformers as hf

    size: dict[str, Any] = (
        {
            "hidden_size": 48,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "intermediate_size": 70,
        }
        if tiny
        else {}
    )
    dropouts = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    words = {"vocab_size": 300} if tiny else {}
    if name == "llama":
        usual = {
            "hidden_size": 576,
            "num_hidden_layers": 30,
            "num_attention_heads": 9,
            "intermediate_size": 1536,
            "vocab_size": 49152,
        }
        config = hf.LlamaConfig(
            **usual | size | words,
            num_key_value_heads=2 if tiny else 3,
            tie_word_embeddings=True,
            attention_dropout=dropout,
            use_cache=False,
        )
        model = hf.LlamaForCausalLM(config)
    elif name == "gpt2":
        model = hf.GPT2LMHeadModel(
            hf.GPT2Config(
                **size | words,
                resid_pdrop=dropout,
                embd_pdrop=dropout,
                attn_pdrop=dropout,
                use_cache=False,
            )
        )
        # Otherwise transformers logs a warning, at which Dynamo breaks the graph for any backend.
        model.loss_type = "ForCausalLM"
    elif name == "bert":
        model = hf.BertForSequenceClassification(hf.BertConfig(**size | words | dropouts))
    else:
        model = hf.ViTForImageClassification(
            hf.ViTConfig(**size | dropouts, image_size=32 if tiny else 224, num_labels=10)
        )

    if name == "vit":
        side = model.config.image_size
        return Task(
            model,
            lambda x, y: model(x, labels=y).loss,
            (torch.randn(2, 3, side, side), torch.randint(10, (2,))),
        )
    if name == "bert":
        tokens = torch.randint(model.config.vocab_size, (4, 12 if tiny else 128))
        mask = torch.arange(tokens.shape[1]) < tokens.shape[1] - torch.arange(4)[:, None]
        return Task(
            model,
            lambda x, seen, y: model(x, seen, labels=y).loss,
            (tokens, mask.long(), torch.randint(2, (4,))),
        )
    tokens = torch.randint(model.config.vocab_size, (2, 12) if tiny else (1, 512))
    return Task(model, lambda x: model(x, labels=x).loss, (tokens,))


def make_task(name: str, *, tiny: bool = False, dropout: float = 0) -> Task:
    """At its usual size, or a `tiny` one for tests. The same seed gives the same task."""
    if name == "resnet18":
        import torchvision

        side, rows = (64, 4) if tiny else (224, 8)
        net = torchvision.models.resnet18()
        return Task(
            net,
            lambda x, y: functional.cross_entropy(net(x), y),
            (torch.randn(rows, 3, side, side), torch.randint(1000, (rows,))),
        )
    if name == "lstm":
        length, rows, width = (9, 3, 8) if tiny else (128, 32, 256)
        lstm = nn.LSTM(width, width, num_layers=2, dropout=dropout)
        return Task(
            lstm,
            lambda x, y: functional.mse_loss(lstm(x)[0], y),
            tuple(torch.randn(2, length, rows, width)),
        )
    return transformer(name, tiny, dropout)
