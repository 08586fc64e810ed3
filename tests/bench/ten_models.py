"""Ten well-known models as PyTorch's users write them, with dropout off and random weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.nn import functional


@dataclass
class Task:
    model: nn.Module
    inputs: Tensor
    labels: Tensor

    def loss(self, model: Callable[..., Any]) -> Tensor:
        """Of the model itself, or of a compiled one."""
        output = model(self.inputs)
        logits = getattr(output, "logits", output)
        return functional.cross_entropy(
            logits.flatten(0, 1) if logits.dim() == 3 else logits, self.labels
        )


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256)) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            layers: list[nn.Module] = []
            for width in (inputs, outputs):
                layers += [
                    nn.Conv2d(width, outputs, 3, padding=1, bias=False),
                    nn.BatchNorm2d(outputs),
                    nn.ReLU(inplace=True),
                ]
            return nn.Sequential(*layers)

        rising = widths[-2::-1]
        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in rising)
        self.up = nn.ModuleList(block(2 * width, width) for width in rising)
        self.head = nn.Conv2d(widths[0], 4, 1)

    def forward(self, x: Tensor) -> Any:
        skips = [self.down[0](x)]
        for down in self.down[1:]:
            skips.append(down(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x)


def classifying(model: nn.Module, batch: int, side: int) -> Task:
    for module in model.modules():
        if isinstance(module, nn.Dropout | torchvision.ops.StochasticDepth):
            module.p = 0
    return Task(model, torch.randn(batch, 3, side, side), torch.randint(1000, [batch]))


def from_torchvision(name: str, batch: int) -> Callable[[bool], Task]:
    def make(is_small: bool) -> Task:
        return classifying(
            torchvision.models.get_model(name), *((4, 64) if is_small else (batch, 224))
        )

    return make


def vit(is_small: bool) -> Task:
    side, depth = (64, 2) if is_small else (224, 12)
    return classifying(
        timm.create_model("vit_small_patch16_224", img_size=side, depth=depth), 8, side
    )


def unet(is_small: bool) -> Task:
    side = 32 if is_small else 128
    return Task(UNet(), torch.randn(4, 3, side, side), torch.randint(4, [4, side, side]))


def reading(model: nn.Module, is_small: bool, labels_tokens: bool = True) -> Task:
    tokens = torch.randint(1000, [2, 16] if is_small else [4, 128])
    return Task(
        model.train(), tokens, tokens.roll(-1, 1).flatten() if labels_tokens else tokens[:, 0] % 2
    )


def bert(is_small: bool) -> Task:
    sizes: dict[str, Any] = (
        dict(hidden_size=96, num_hidden_layers=2, intermediate_size=128, vocab_size=1000)
        if is_small
        else {}
    )
    config = transformers.BertConfig(hidden_dropout_prob=0, attention_probs_dropout_prob=0, **sizes)
    return reading(
        transformers.AutoModelForSequenceClassification.from_config(config),
        is_small,
        labels_tokens=False,
    )


def gpt2(is_small: bool) -> Task:
    sizes: dict[str, Any] = (
        dict(n_embd=96, n_layer=2, vocab_size=1000, bos_token_id=0, eos_token_id=0)
        if is_small
        else {}
    )
    config = transformers.GPT2Config(resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, **sizes)
    return reading(transformers.AutoModelForCausalLM.from_config(config), is_small)


def llama(is_small: bool) -> Task:
    width, depth, words = (64, 2, 1000) if is_small else (512, 8, 32000)
    config = transformers.LlamaConfig(
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=depth,
        num_attention_heads=8,
        num_key_value_heads=2,
        vocab_size=words,
        tie_word_embeddings=True,
    )
    return reading(transformers.AutoModelForCausalLM.from_config(config), is_small)


TASKS: dict[str, Callable[[bool], Task]] = {
    "resnet50": from_torchvision("resnet50", 32),
    "mobilenet_v3": from_torchvision("mobilenet_v3_large", 16),
    "efficientnet_b0": from_torchvision("efficientnet_b0", 16),
    "convnext_tiny": from_torchvision("convnext_tiny", 8),
    "vit": vit,
    "swin": from_torchvision("swin_t", 8),
    "unet": unet,
    "bert": bert,
    "gpt2": gpt2,
    "llama": llama,
}
