"""Unmodified models from transformers, torchvision and PyTorch, each with a batch and a loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

CLASSIFIERS = ("resnet18", "mobilenet", "convnext")
NAMES = ("llama", "gpt2", "bert", "vit", *CLASSIFIERS, "unet", "lstm")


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


def classifier(name: str, tiny: bool, dropout: float) -> nn.Module:
    """ResNet-18, MobileNetV3 large or ConvNeXt tiny."""
    from torchvision import models
    from torchvision.models.convnext import CNBlockConfig
    from torchvision.models.mobilenetv3 import InvertedResidualConfig

    if name == "resnet18":
        return models.resnet18()
    if name == "mobilenet" and tiny:
        blocks = [
            InvertedResidualConfig(16, 3, 16, 16, False, "RE", 1, 1, 1),
            InvertedResidualConfig(16, 5, 40, 24, True, "HS", 2, 1, 1),
        ]
        return models.MobileNetV3(blocks, 32, dropout=dropout)
    if name == "mobilenet":
        return models.mobilenet_v3_large(dropout=dropout)
    if tiny:
        stages = [CNBlockConfig(12, 24, 1), CNBlockConfig(24, None, 1)]
        return models.ConvNeXt(stages, stochastic_depth_prob=dropout, layer_scale=1)
    return models.convnext_tiny(stochastic_depth_prob=dropout)


class UNet(nn.Module):
    """Two levels down, and up again by a transposed convolution and by interpolation."""

    def __init__(self, width: int) -> None:
        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1),
                nn.GroupNorm(8, outputs),
                nn.SiLU(),
                nn.Conv2d(outputs, outputs, 3, padding=1),
                nn.GroupNorm(8, outputs),
                nn.SiLU(),
            )

        super().__init__()
        self.down1 = block(3, width)
        self.down2 = block(width, 2 * width)
        self.middle = block(2 * width, 4 * width)
        self.spread = nn.ConvTranspose2d(4 * width, 2 * width, 2, stride=2)
        self.up2 = block(4 * width, 2 * width)
        self.up1 = block(3 * width, width)
        self.head = nn.Conv2d(width, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        full = self.down1(x)
        half = self.down2(functional.max_pool2d(full, 2))
        y = self.middle(functional.max_pool2d(half, 2))
        y = self.up2(torch.cat([self.spread(y), half], 1))
        y = functional.interpolate(y, scale_factor=2, mode="bilinear")
        return self.head(self.up1(torch.cat([y, full], 1)))


def make_task(name: str, *, tiny: bool = False, dropout: float = 0) -> Task:
    """At its usual size, or a `tiny` one for tests. The same seed gives the same task."""
    if name == "unet":
        side, rows, width = (16, 2, 16) if tiny else (128, 4, 32)
        unet = UNet(width)
        return Task(
            unet,
            lambda x, y: functional.mse_loss(unet(x), y),
            tuple(torch.randn(2, rows, 3, side, side)),
        )
    if name in CLASSIFIERS:
        side, rows = (64, 4) if tiny else (224, 8)
        net = classifier(name, tiny, dropout)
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
