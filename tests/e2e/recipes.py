"""Small versions of real training recipes, each as Tandem's flags and as a loop in PyTorch."""

import copy
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

UPDATES = 5
BATCH = 4
Tensors = dict[str, torch.Tensor]


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
            return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())

        self.down, self.middle, self.join = block(3, 8), block(8, 16), block(16, 8)
        self.up, self.head = nn.ConvTranspose2d(16, 8, 2, 2), nn.Conv2d(8, 5, 1)

    def forward(self, x):
        skip = self.down(x)
        deep = self.up(self.middle(functional.max_pool2d(skip, 2)))
        return self.head(self.join(torch.cat([skip, deep], 1)))


class Llama(nn.Module):
    def __init__(self):
        from transformers import LlamaConfig, LlamaForCausalLM

        super().__init__()
        config = LlamaConfig(
            vocab_size=50,
            hidden_size=32,
            intermediate_size=48,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            tie_word_embeddings=True,
            use_cache=False,
        )
        self.net = LlamaForCausalLM(config)

    def forward(self, x):
        return self.net(x).logits


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(30, 8), nn.Linear(24, 5)
        self.lstm = nn.LSTM(8, 12, 2, batch_first=True, bidirectional=True)

    def forward(self, x):
        lengths = (x != 0).sum(1)
        packed = nn.utils.rnn.pack_padded_sequence(
            self.embed(x), lengths, batch_first=True, enforce_sorted=False
        )
        states, _ = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return self.head(states)


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GELU(), nn.Conv2d(8, 8, 3), nn.Flatten())
        self.head = nn.Sequential(nn.Linear(128, 16), nn.Tanh(), nn.Linear(16, 2))

    def forward(self, x):
        return self.head(self.trunk(x))


def pixels(count):
    labels = torch.randint(5, (count, 8, 12))
    labels[torch.rand(labels.shape) < 0.2] = -100
    return torch.randn(count, 3, 8, 12), labels


def next_tokens(count):
    tokens = torch.randint(50, (count, 9))
    return tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()


def padded_tags(count):
    lengths = torch.randint(2, 8, (count, 1))
    lengths[::BATCH] = 7
    is_padding = torch.arange(7) >= lengths
    tokens, labels = torch.randint(1, 30, (count, 7)), torch.randint(5, (count, 7))
    return tokens.masked_fill(is_padding, 0), labels.masked_fill(is_padding, -100)


def token_loss(logits, labels):
    return functional.cross_entropy(logits.transpose(1, 2), labels)


@dataclass
class Recipe:
    model: Callable[[], nn.Module]
    samples: Callable[[int], tuple[torch.Tensor, torch.Tensor]]
    loss: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    optimizer: Callable[[list[dict]], torch.optim.Optimizer]
    flags: str
    dynamo: bool = False
    frozen: str = ""
    no_decay: str = ""
    clip: float = float("inf")
    accumulate: int = 1
    warm_up: int = 1


RECIPES = {
    "unet": Recipe(
        UNet,
        pixels,
        functional.cross_entropy,
        lambda groups: torch.optim.SGD(groups, 0.05, 0.9, weight_decay=0.01, nesterov=True),
        "--lr 0.05 --weight-decay 0.01 --nesterov",
    ),
    "llama": Recipe(
        Llama,
        next_tokens,
        token_loss,
        lambda groups: torch.optim.AdamW(groups, 3e-3, (0.9, 0.95), weight_decay=2),
        "--optimizer adamw --lr 3e-3 --betas 0.9,0.95 --weight-decay 2 --no-decay *norm.weight"
        " --clip-norm 0.5 --accumulate 2 --lr-warm-up 3",
        dynamo=True,
        no_decay="*norm.weight",
        clip=0.5,
        accumulate=2,
        warm_up=3,
    ),
    "tagger": Recipe(Tagger, padded_tags, token_loss, torch.optim.AdamW, "--optimizer adamw"),
    "regression": Recipe(
        Regression,
        lambda count: (torch.randn(count, 3, 8, 8), torch.randn(count, 2)),
        functional.mse_loss,
        lambda groups: torch.optim.SGD(groups, 0.01, 0.9, weight_decay=1e-4),
        "--loss mse --freeze trunk.* --clip-norm 1 --accumulate 3",
        frozen="trunk.*",
        clip=1,
        accumulate=3,
    ),
}


def export(model: nn.Module, sample: torch.Tensor, path: Path | str, dynamo: bool) -> None:
    """As the manual says. Tracing moves batch norm's statistics, so it gets a copy."""
    options = (
        {"optimize": False, "dynamic_shapes": [{0: "batch"}], "verbose": False}
        if dynamo
        else {
            "do_constant_folding": False,
            "training": torch.onnx.TrainingMode.PRESERVE,
            "dynamic_axes": {"x": {0: "batch"}},
        }
    )
    twin = copy.deepcopy(model).train()
    torch.onnx.export(twin, (sample,), path, input_names=["x"], dynamo=dynamo, **options)


def prepare(name: str, folder: Path) -> None:
    """Writes the model, its first weights, and data for two ranks."""
    recipe = RECIPES[name]
    torch.manual_seed(0)
    model = recipe.model()
    x, labels = recipe.samples(2 * BATCH * UPDATES * recipe.accumulate)
    export(model, x[:BATCH], folder / "model.onnx", recipe.dynamo)
    save_file({"x": x, "labels": labels}, folder / "data.safetensors")
    save_file({k: v.clone() for k, v in model.state_dict().items()}, folder / "start.safetensors")


def train(name: str, folder: Path, rank: int = 0, ranks: int = 1) -> Tensors:
    """In fp64. Gives the parameters and the optimiser's state, under a checkpoint's names."""
    recipe, data = RECIPES[name], load_file(folder / "data.safetensors")
    model = recipe.model()
    model.load_state_dict(load_file(folder / "start.safetensors"))
    named = dict(model.double().train().named_parameters(remove_duplicate=False))
    for key, parameter in named.items():
        parameter.requires_grad_(not fnmatch(key, recipe.frozen))
    learned = {key: value for key, value in model.named_parameters() if value.requires_grad}
    plain = [value for key, value in learned.items() if fnmatch(key, recipe.no_decay)]
    rest = [value for key, value in learned.items() if not fnmatch(key, recipe.no_decay)]
    optimizer = recipe.optimizer([{"params": rest}, {"params": plain, "weight_decay": 0}])
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: min((i + 1) / recipe.warm_up, 1))
    wrapped = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model

    columns = [
        data[key].double() if data[key].is_floating_point() else data[key]
        for key in ["x", "labels"]
    ]
    batches = zip(*(column.split(BATCH)[rank::ranks] for column in columns), strict=True)
    for _ in range(UPDATES):
        optimizer.zero_grad()
        for _ in range(recipe.accumulate):
            x, labels = next(batches)
            (recipe.loss(wrapped(x), labels) / recipe.accumulate).backward()
        nn.utils.clip_grad_norm_(learned.values(), recipe.clip)
        optimizer.step()
        rates.step()

    result = {key: value.detach().clone() for key, value in named.items()}
    for key, parameter in named.items():
        for kind, value in optimizer.state.get(parameter, {}).items():
            result[f"optimizer.{kind.replace('momentum_buffer', 'velocity')}.{key}"] = value.clone()
    return result


def main(folders: Path, rank: int) -> None:
    """One of two ranks, which train every recipe."""
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{folders}/store", rank=rank, world_size=2)
    for name in RECIPES:
        save_file(train(name, folders / name, rank, 2), folders / name / f"rank{rank}.safetensors")
    torch.distributed.barrier()
    # Gloo's threads now and then abort an interpreter that is shutting down.
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
