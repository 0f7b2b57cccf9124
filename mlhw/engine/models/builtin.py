"""The builders of the built-in networks. Each is named by an entry of mlhw/workloads/registry.py."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from mlhw.workloads.registry import SEQUENCE_WIDTH as WIDTH
from mlhw.workloads.registry import VOCABULARY


def mlp(widths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def small_cnn(input_shape: tuple[int, ...], n_classes: int) -> nn.Sequential:
    channels, height, width = input_shape
    return nn.Sequential(
        nn.Conv2d(channels, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * (height // 4) * (width // 4), 128),
        nn.ReLU(),
        nn.Linear(128, n_classes),
    )


class Rows(nn.Linear):
    """Embeds an image as a sequence of its rows."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.transpose(1, 2).flatten(2))


def _embedding(input_shape: tuple[int, ...]) -> nn.Module:
    if len(input_shape) == 3:
        return Rows(input_shape[0] * input_shape[2], WIDTH)
    return nn.Embedding(VOCABULARY, WIDTH)


class Lstm(nn.Module):
    """One recurrent layer, whose outputs are averaged over the sequence."""

    def __init__(self, input_shape: tuple[int, ...], n_classes: int) -> None:
        super().__init__()
        self.embed = _embedding(input_shape)
        self.lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
        self.head = nn.Linear(WIDTH, n_classes)

    def forward(self, samples: Tensor) -> Tensor:
        states, _ = self.lstm(self.embed(samples))
        logits: Tensor = self.head(states.mean(dim=1))
        return logits


class Transformer(nn.Module):
    """Two encoder layers of four heads. No dropout, so that a seed gives the same losses on every device."""

    def __init__(self, input_shape: tuple[int, ...], n_classes: int) -> None:
        super().__init__()
        steps = input_shape[1] if len(input_shape) == 3 else input_shape[0]
        self.embed = _embedding(input_shape)
        self.positions = nn.Parameter(torch.randn(steps, WIDTH) * 0.02)
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True)
                for _ in range(2)
            )
        )
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, n_classes)

    def forward(self, samples: Tensor) -> Tensor:
        states = self.norm(self.layers(self.embed(samples) + self.positions))
        logits: Tensor = self.head(states.mean(dim=1))
        return logits
