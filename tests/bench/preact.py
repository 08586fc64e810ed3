"""Tandem's pre-activation ResNets in PyTorch, with the same names for their weights."""

import torch
from torch import nn

CLASSES = 10
# The blocks in each stage, and whether they are bottlenecks.
STAGES = {
    "preact_resnet20": (3, False),
    "preact_resnet56": (9, False),
    "preact_resnet110": (18, False),
    "preact_resnet164": (18, True),
}


class PreactBlock(nn.Module):
    def __init__(self, channels: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.out = 4 * width if bottleneck else width
        self.convs = (
            [(channels, width, 1, 1), (width, width, 3, stride), (width, self.out, 1, 1)]
            if bottleneck
            else [(channels, width, 3, stride), (width, width, 3, 1)]
        )
        for i, (inputs, outputs, size, step) in enumerate(self.convs, 1):
            self.add_module(f"bn{i}", nn.BatchNorm2d(inputs))
            conv = nn.Conv2d(inputs, outputs, size, step, size // 2, bias=False)
            self.add_module(f"conv{i}", conv)
        projects = stride != 1 or channels != self.out
        self.shortcut = nn.Conv2d(channels, self.out, 1, stride, bias=False) if projects else None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        activated = self.get_submodule("bn1")(x).relu_()
        y: torch.Tensor = self.get_submodule("conv1")(activated)
        for i in range(2, len(self.convs) + 1):
            y = self.get_submodule(f"conv{i}")(self.get_submodule(f"bn{i}")(y).relu_())
        return y.add_(x if self.shortcut is None else self.shortcut(activated))


def preact_resnet(name: str) -> nn.Module:
    blocks, bottleneck = STAGES[name]
    net = nn.Sequential()
    net.add_module("conv1", nn.Conv2d(3, 16, 3, padding=1, bias=False))
    channels = 16
    for stage in range(3):
        layer = nn.Sequential()
        for index in range(blocks):
            stride = 2 if stage > 0 and index == 0 else 1
            layer.append(block := PreactBlock(channels, 16 << stage, stride, bottleneck))
            channels = block.out
        net.add_module(f"layer{stage + 1}", layer)
    net.add_module("bn", nn.BatchNorm2d(channels))
    net.extend(nn.Sequential(nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    net.add_module("fc", nn.Linear(channels, CLASSES))
    return net
