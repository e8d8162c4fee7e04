"""Writes pytorch.json and cosine.json: outputs, gradients, optimizer steps and learning rates, by PyTorch in f64.

Run it from anywhere. Weights and rows come from `make_test_values`, which the Rust tests repeat.
"""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch_network import ChannelsLast, Forest, Layer, Network, cross_entropy, focal_loss

ROW_COUNT, STEP_COUNT, SAMPLE_COUNT = 7, 3, 12


def layer(kind: str, **settings: Any) -> Layer:
    return {"type": kind.replace("_", "-"), **settings}


def dense(units: int, **settings: Any) -> Layer:
    return layer("dense", units=units, **settings)


def conv(filters: int, **settings: Any) -> Layer:
    return layer("conv", filters=filters, **settings)


RELU, NORM, LEAKY = layer("relu"), layer("batch_norm", momentum=0.6), layer("leaky_relu", slope=0.1)
KEEP, CONCAT, POOL = layer("keep", name="a"), layer("concat", name="a"), layer("max_pool")
CASES: dict[str, tuple[int, list[Layer]]] = {
    "dense": (5, [dense(70, l2=0.01), RELU, layer("dense"), LEAKY, dense(3)]),
    "binary": (6, [NORM, dense(9), LEAKY, dense(1)]),
    "norms": (6, [NORM, LEAKY, dense(9), NORM, RELU, NORM, dense(1)]),
    "reconstruction": (6, [dense(3), RELU, dense(6)]),
    "strides": (11, [conv(5, kernel=4), RELU, conv(18, kernel=5, stride=2, l2=0.02), conv(3, stride=4), dense(4)]),
    "winograd-6": (11, [conv(32), NORM, RELU, conv(80, l2=0.01), LEAKY, conv(32), NORM, POOL, dense(3)]),
    "winograd-4": (13, [conv(48), RELU, POOL, conv(32), RELU, layer("global_max_pool"), dense(3)]),
    "cnn-mlp": (9, [conv(32), NORM, RELU, POOL, conv(32), NORM, RELU, layer("max_pool", size=4), KEEP]),
    "norm-after-pool": (10, [conv(20), RELU, POOL, NORM, conv(4), RELU, layer("max_pool", size=8), NORM, dense(3)]),
    "separable": (9, [conv(19), layer("depthwise", kernel=4, stride=2), RELU, conv(6, kernel=1), layer("depthwise")]),
    "image": (22, [dense(23), layer("conv2d", filters=4), NORM, RELU, layer("conv2d", filters=17, stride=2), POOL]),
    "average": (25, [layer("conv2d", filters=3, kernel=2), LEAKY, layer("average_pool"), layer("flatten"), dense(3)]),
    "skips": (4, [KEEP, dense(5), RELU, KEEP, dense(6), CONCAT, LEAKY, CONCAT, dense(3)]),
    "forest": (6, [NORM, layer("forest", trees=3, depth=3, features=1.0, classes=4)]),
}
GELU, TANH, SIGMOID, ADD = layer("gelu"), layer("tanh"), layer("sigmoid"), layer("add", name="a")
LAYER_NORM, MEAN = layer("layer_norm"), layer("global_average_pool")
ENCODER = [KEEP, LAYER_NORM, layer("attention", heads=3), ADD, KEEP, conv(5, kernel=1), GELU, conv(18, kernel=1), ADD]
CASES |= {
    "smooth": (6, [dense(21), GELU, LAYER_NORM, dense(9), TANH, dense(8), SIGMOID, dense(3)]),
    "residual": (5, [KEEP, dense(5), RELU, ADD, dense(5), ADD, KEEP, ADD, dense(3)]),
    "lstm": (6, [layer("lstm", units=5), dense(3)]),
    "gru": (6, [dense(5), layer("gru", units=17), dense(1)]),
    "bilstm": (7, [conv(3), layer("lstm", units=18, bidirectional=True, sequences=True), POOL]),
    "bigru": (5, [conv(4), layer("gru", units=6, bidirectional=True, sequences=True)]),
    "transformer": (19, [dense(19), layer("embed", channels=18), *ENCODER, MEAN, dense(3)]),
    "one-token": (1, [layer("embed", channels=4), layer("attention", heads=2), dense(3)]),
    "focal": (5, [dense(9), RELU, dense(4)]),
    "focal-binary": (5, [dense(9), RELU, dense(1)]),
}
CASES["bilstm"][1].extend([layer("lstm", units=4, bidirectional=True), dense(3)])
CASES["bigru"][1].extend([layer("gru", units=3, bidirectional=True), dense(3)])
CASES["cnn-mlp"][1].extend([dense(20, l2=0.01), NORM, RELU, CONCAT, dense(1)])
CASES["separable"][1].extend([NORM, layer("average_pool"), layer("global_average_pool"), dense(3)])
CASES["image"][1].append(dense(3))
# Batch norm cancels some of these networks' biases. Adam turns the rounding noise in such a gradient into steps of
# full size, so that even PyTorch's f32 disagrees with its f64.
# Softmax likewise cancels the bias of an attention layer's keys.
CASES_WITH_CANCELED_BIAS = {"norms", "norm-after-pool", "transformer", "one-token"}
FOCAL_GAMMA, WEIGHT_DECAY = 1.5, 0.5


def make_test_values(count: int, seed: int) -> Tensor:
    """Uniformly distributed over (-1, 1), and exact in f32."""
    values = [((index + 1) * (index + 7 * seed + 3) * 7919 % 8191 - 4095) / 4096 for index in range(count)]
    return torch.tensor(values)


def list_inner_tensors(module: nn.Module) -> list[tuple[str, Tensor]]:
    if isinstance(module, nn.LayerNorm):
        return [("scale", module.weight), ("shift", module.bias)]
    if isinstance(module, nn.RNNBase):
        # Each direction has the input's weight, the recurrent weight, and then their biases.
        order = [("weight", 0), ("bias", 2), ("weight", 1), ("bias", 3)]
        return [(name, direction[index]) for direction in module.all_weights for name, index in order]
    return list(zip(["weight", "bias"] * 2, module.parameters(), strict=True))


def compute_loss(name: str, outputs: Tensor, rows: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    if name == "reconstruction":
        return ((outputs - rows) ** 2).mean()
    if name.startswith("focal"):
        return focal_loss(outputs, labels, weights, FOCAL_GAMMA)
    return cross_entropy(outputs, labels, weights)


def build_optimizer(name: str, network: Network) -> torch.optim.Optimizer:
    if name == "adam":
        return torch.optim.Adam(network.parameters(), lr=0.01, eps=1e-7)
    if name == "adamw":
        return torch.optim.AdamW(network.parameters(), lr=0.01, eps=1e-7, weight_decay=WEIGHT_DECAY)
    return torch.optim.SGD(network.parameters(), lr=0.01, momentum=0.9)


def list_cosine_rates() -> list[float]:
    """The learning rate of each of six epochs."""
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.01)
    schedule, rates = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=6, eta_min=0.001), []
    for _ in range(6):
        rates.append(float(f"{schedule.get_last_lr()[0]:.7g}"))
        optimizer.step()
        schedule.step()
    return rates


def list_tensors(network: Network) -> list[tuple[str, Tensor]]:
    """The tensors in flowwarden's order, with its names."""
    tensors: list[tuple[str, Any]] = []
    for module in network.parts:
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            tensors += [("scale", module.weight), ("shift", module.bias)]
            tensors += [("mean", module.running_mean), ("variance", module.running_var)]
        elif isinstance(module, Forest):
            tensors += [("weight", module.decisions.weight), ("bias", module.decisions.bias), ("leaves", module.leaves)]
        elif isinstance(module, ChannelsLast):
            tensors += list_inner_tensors(module.inner)
        elif hasattr(module, "weight"):
            tensors += [("weight", module.weight), ("bias", module.bias)]
    return tensors


def view_in_keras_layout(name: str, tensor: Tensor) -> Tensor:
    """The same memory with its axes in flowwarden's order."""
    return tensor.detach().permute(*range(2, tensor.dim()), 1, 0) if name == "weight" else tensor.detach()


def compute_digest(tensor: Tensor) -> list[float]:
    """Evenly spaced elements, and the mean of all after multiplying by `make_test_values`."""
    flat = tensor.flatten()
    samples = (
        [flat[index * len(flat) // SAMPLE_COUNT] for index in range(SAMPLE_COUNT)]
        if len(flat) > SAMPLE_COUNT
        else list(flat)
    )
    return [float(f"{value:.7g}") for value in [*samples, (flat * make_test_values(len(flat), 99)).mean()]]


def build_network(inputs: int, layers: list[Layer]) -> Network:
    network = Network(inputs, layers, channels_last=True)
    for seed, (name, tensor) in enumerate(list_tensors(network)):
        view = view_in_keras_layout(name, tensor)
        values = make_test_values(view.numel(), seed).reshape(view.shape)
        if name == "weight":
            values = values * (view.shape[-1] / view.numel()) ** 0.5 * 1.5
        view.copy_(values / 2 + 1 if name == "variance" else values)
    return network


def run_case(name: str, inputs: int, layers: list[Layer]) -> dict[str, Any]:
    rows = make_test_values(ROW_COUNT * inputs, 50).reshape(ROW_COUNT, inputs)
    outputs = build_network(inputs, layers).eval()(rows).detach()
    labels, weights = torch.arange(ROW_COUNT) % max(outputs.shape[1], 2), make_test_values(ROW_COUNT, 51) + 1.5
    case = {"name": name, "inputs": inputs, "layers": layers, "outputs": compute_digest(outputs)}
    optimizers = ["sgd"] if name in CASES_WITH_CANCELED_BIAS else ["adam", "sgd"]
    for optimizer in optimizers + ["adamw"] * (name in ("smooth", "lstm")):
        network = build_network(inputs, layers)
        torch_optimizer, losses = build_optimizer(optimizer, network), []
        for step in range(STEP_COUNT):
            torch_optimizer.zero_grad()
            for module in network.parts:
                if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                    module.momentum = max(0.4, 1 / (step + 1))
            loss = compute_loss(name, network(rows), rows, labels, weights)
            losses.append(float(f"{loss.item():.7g}"))
            for spec, module in zip(layers, network.parts, strict=True):
                loss = loss + (spec["l2"] * module.get_parameter("weight").square().sum() if "l2" in spec else 0)
            loss.backward()
            if step == 0:
                case["gradients"] = [
                    compute_digest(view_in_keras_layout(n, t * 0 if t.grad is None else t.grad))
                    for n, t in list_tensors(network)
                ]
            torch_optimizer.step()
        case[optimizer] = {
            "losses": losses,
            "tensors": [compute_digest(view_in_keras_layout(n, t)) for n, t in list_tensors(network)],
        }
    return case


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    lines = [json.dumps(run_case(name, *case), separators=(",", ":")) for name, case in CASES.items()]
    Path(__file__).with_name("pytorch.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
    Path(__file__).with_name("cosine.json").write_text(json.dumps(list_cosine_rates()) + "\n")
