"""Builds the PyTorch network that a list of recipe layers describes, from PyTorch's own layers."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Layer = dict[str, Any]


class Forest(nn.Module):  # type: ignore[misc,unused-ignore]
    """Soft decision trees, all computed at once. Returns the class log-probabilities."""

    def __init__(self, inputs: int, layer: Layer) -> None:
        super().__init__()
        self.trees: int = layer["trees"]
        self.depth: int = layer["depth"]
        self.decisions = nn.Linear(inputs, (2**self.depth - 1) * self.trees)
        self.leaves = nn.Parameter(torch.randn(layer["classes"], self.trees * 2**self.depth) / 10)

    def forward(self, x: Tensor) -> Tensor:
        left_probabilities = torch.sigmoid(self.decisions(x))
        path_probabilities = torch.ones_like(left_probabilities[:, : self.trees])
        for level in range(self.depth):
            left = left_probabilities[:, (2**level - 1) * self.trees : (2 ** (level + 1) - 1) * self.trees]
            path_probabilities = torch.cat([path_probabilities * left, path_probabilities * (1 - left)], 1)
        return torch.log(path_probabilities @ torch.softmax(self.leaves, 0).T / self.trees)


class Embed(nn.Module):  # type: ignore[misc,unused-ignore]
    """One token for each input: its value times a vector, plus another. `weight` is channels by inputs."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(channels, inputs) / channels**0.5)
        self.bias = nn.Parameter(torch.randn(inputs, channels) / channels**0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x.unsqueeze(1) * self.weight + self.bias.T


class ChannelsLast(nn.Module):  # type: ignore[misc,unused-ignore]
    """Applies layer norm, attention or a recurrent layer, which take the channels last."""

    def __init__(self, inner: nn.Module, sequences: bool = True) -> None:
        super().__init__()
        self.inner, self.sequences = inner, sequences

    def forward(self, x: Tensor) -> Tensor:
        x = x.movedim(1, -1)
        if isinstance(self.inner, nn.MultiheadAttention):
            return self.inner(x, x, x)[0].movedim(-1, 1)
        if not isinstance(self.inner, nn.RNNBase):
            return self.inner(x).movedim(-1, 1)
        states, final = self.inner(x)
        final = final[0] if isinstance(self.inner, nn.LSTM) else final
        return states.movedim(-1, 1) if self.sequences else torch.cat(list(final), 1)


class Network(nn.Module):  # type: ignore[misc,unused-ignore]
    """With `channels_last`, flattening orders values as flowwarden does, at the cost of a copy."""

    def __init__(self, inputs: int, layers: list[Layer], channels_last: bool) -> None:
        super().__init__()
        self.layers, self.channels_last = layers, channels_last
        self.parts = nn.ModuleList()
        x, kept = torch.zeros(2, inputs), dict[str, Tensor]()
        for layer in layers:
            x = self.prepare_input(layer, x, kept)
            self.parts.append(build_module(layer, x).eval())
            x = self.parts[-1](x)
        self.train()

    def flatten(self, x: Tensor) -> Tensor:
        return x if x.dim() == 2 else (x.movedim(1, -1) if self.channels_last else x).flatten(1)

    def prepare_input(self, layer: Layer, x: Tensor, kept: dict[str, Tensor]) -> Tensor:
        """Reshapes, pads or concatenates the input of a layer."""
        kind = layer["type"]
        if kind in ("dense", "flatten", "forest", "concat", "embed"):
            return (
                torch.cat([self.flatten(kept[layer["name"]]), self.flatten(x)], 1)
                if kind == "concat"
                else self.flatten(x)
            )
        if kind == "add":
            return x + kept[layer["name"]]
        if kind == "keep":
            kept[layer["name"]] = x
        if kind == "conv2d" and x.dim() == 2:
            side = math.ceil(math.sqrt(int(x.shape[1])))
            x = functional.pad(x, (0, side * side - int(x.shape[1]))).reshape(-1, 1, side, side)
        if kind in ("conv", "depthwise", "lstm", "gru") and x.dim() == 2:
            x = x.unsqueeze(1)
        if kind in ("conv", "conv2d", "depthwise") and not has_symmetric_padding(layer):
            length, stride = int(x.shape[-1]), layer.get("stride", 1)
            total = max((math.ceil(length / stride) - 1) * stride + layer.get("kernel", 3) - length, 0)
            x = functional.pad(x, (total // 2, total - total // 2) * (x.dim() - 2))
        return x

    def forward(self, x: Tensor) -> Tensor:
        kept: dict[str, Tensor] = {}
        for layer, module in zip(self.layers, self.parts, strict=True):
            x = module(self.prepare_input(layer, x, kept))
        return x


def has_symmetric_padding(layer: Layer) -> bool:
    return bool(layer.get("stride", 1) == 1 and layer.get("kernel", 3) % 2 == 1)


def build_module(layer: Layer, x: Tensor) -> nn.Module:
    channels, image = x.shape[1], x.dim() == 4
    kernel, stride = layer.get("kernel", 3), layer.get("stride", 1)
    padding = kernel // 2 if has_symmetric_padding(layer) else 0
    match layer["type"]:
        case "dense":
            return nn.Linear(channels, layer.get("units", channels))
        case "conv" | "conv2d":
            return (nn.Conv2d if image else nn.Conv1d)(channels, layer["filters"], kernel, stride, padding)
        case "depthwise":
            return nn.Conv1d(channels, channels, kernel, stride, padding, groups=channels)
        case "batch-norm":
            norm = nn.BatchNorm2d if image else nn.BatchNorm1d
            return norm(channels, eps=layer.get("epsilon", 1e-3), momentum=1 - layer.get("momentum", 0.9))
        case "relu":
            return nn.ReLU()
        case "leaky-relu":
            return nn.LeakyReLU(layer["slope"])
        case "gelu" | "tanh" | "sigmoid":
            return {"gelu": nn.GELU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid}[layer["type"]]()
        case "layer-norm":
            return ChannelsLast(nn.LayerNorm(channels, eps=layer.get("epsilon", 1e-5)))
        case "embed":
            return Embed(channels, layer["channels"])
        case "attention":
            return ChannelsLast(nn.MultiheadAttention(channels, layer["heads"], batch_first=True))
        case "lstm" | "gru":
            cell = nn.LSTM if layer["type"] == "lstm" else nn.GRU
            inner = cell(channels, layer["units"], batch_first=True, bidirectional=layer.get("bidirectional", False))
            return ChannelsLast(inner, layer.get("sequences", False))
        case "max-pool":
            return (nn.MaxPool2d if image else nn.MaxPool1d)(layer.get("size", 2), ceil_mode=True)
        case "average-pool":
            return (nn.AvgPool2d if image else nn.AvgPool1d)(layer.get("size", 2), ceil_mode=True)
        case "global-max-pool":
            return nn.Sequential((nn.AdaptiveMaxPool2d if image else nn.AdaptiveMaxPool1d)(1), nn.Flatten())
        case "global-average-pool":
            return nn.Sequential((nn.AdaptiveAvgPool2d if image else nn.AdaptiveAvgPool1d)(1), nn.Flatten())
        case "dropout":
            return nn.Dropout(layer["rate"])
        case "forest":
            return Forest(channels, layer)
        case "flatten" | "keep" | "concat" | "add":
            return nn.Identity()
    raise ValueError(f"unknown layer {layer}")


def cross_entropy(logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The mean over rows of each row's weighted loss. One logit represents two classes."""
    if logits.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(logits[:, 0], labels.to(logits.dtype), weights)
    return (functional.cross_entropy(logits, labels, reduction="none") * weights).mean()


def focal_loss(logits: Tensor, labels: Tensor, weights: Tensor, gamma: float) -> Tensor:
    """Cross-entropy, with each row's weight multiplied by (1 - its label's probability) ** gamma."""
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], 1)
    losses = functional.cross_entropy(logits, labels, reduction="none")
    return ((1 - torch.exp(-losses)) ** gamma * losses * weights).mean()
