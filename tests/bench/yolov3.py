"""YOLOv3 (Redmon and Farhadi, 2018) up to its three grids of raw predictions, with no NMS."""

from collections.abc import Sequence

import torch
from torch import nn

ANCHORS = 3


def unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.LeakyReLU(0.1),
    )


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            unit(channels, channels // 2, 1), unit(channels // 2, channels, 3)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.add(x, self.branch(x))


def neck(inputs: int, width: int) -> nn.Sequential:
    pairs = [
        layer for _ in range(2) for layer in (unit(width, 2 * width, 3), unit(2 * width, width, 1))
    ]
    return nn.Sequential(unit(inputs, width, 1), *pairs)


class YoloV3(nn.Module):
    """The defaults are Darknet-53's and COCO's."""

    def __init__(
        self, width: int = 32, blocks: Sequence[int] = (1, 2, 8, 8, 4), classes: int = 80
    ) -> None:
        super().__init__()
        self.stem = unit(3, width, 3)
        self.stages = nn.ModuleList(
            nn.Sequential(
                unit(width << i, width << i + 1, 3, 2),
                *(Residual(width << i + 1) for _ in range(count)),
            )
            for i, count in enumerate(blocks)
        )
        widths = [16 * width, 8 * width, 4 * width]
        self.necks = nn.ModuleList(
            neck((3 if i else 2) * each, each) for i, each in enumerate(widths)
        )
        self.heads = nn.ModuleList(
            nn.Sequential(unit(each, 2 * each, 3), nn.Conv2d(2 * each, ANCHORS * (5 + classes), 1))
            for each in widths
        )
        self.routes = nn.ModuleList(
            nn.Sequential(unit(each, each // 2, 1), nn.Upsample(scale_factor=2))
            for each in widths[:2]
        )

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        x = self.stem(x)
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        grids = []
        for i, (body, head) in enumerate(zip(self.necks, self.heads, strict=True)):
            if i > 0:
                x = torch.cat([self.routes[i - 1](x), features[-1 - i]], dim=1)
            x = body(x)
            grids.append(head(x))
        return tuple(grids)
