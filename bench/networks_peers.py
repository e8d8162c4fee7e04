"""The networks of flowwarden's recipes, built in Keras and PyTorch."""

import math
import os
import sys
import tomllib
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "crates/nn/tests/nn/reference"))
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

Settings = dict[str, Any]


def load_learner(recipe: str, stage: str) -> Settings:
    """The `[learner]` of a built-in recipe for one stage, without its `type`."""
    document = tomllib.loads((ROOT / f"crates/models/recipes/{recipe}.toml").read_text())
    settings: Settings = document.get("learner", {})
    # A learner of another type replaces that of its base.
    if "type" not in settings:
        settings = load_learner(document["base"], stage) | settings
    settings.pop("type", None)
    settings["layers"] = [
        layer for layer in settings["layers"] if stage in layer.pop("when", {"stage": stage})["stage"]
    ]
    return settings


def append_output_layer(settings: Settings, classes: int) -> list[Settings]:
    *hidden, last = settings["layers"]
    if last["type"] == "forest":
        return [*hidden, last | {"classes": classes}]
    return [*hidden, last, {"type": "dense", "units": 1 if classes == 2 else classes}]


def build_keras_forest(layer: Settings) -> Any:
    import keras
    from keras import ops

    trees, depth = layer["trees"], layer["depth"]

    class Forest(keras.layers.Layer):  # type: ignore[misc]
        def build(self, _: Any) -> None:
            self.leaves = self.add_weight((trees * 2**depth, layer["classes"]))

        def call(self, first_branch_probabilities: Any) -> Any:
            path_probabilities = ops.ones_like(first_branch_probabilities[:, :trees])
            for level in range(depth):
                first_branch = first_branch_probabilities[:, (2**level - 1) * trees : (2 ** (level + 1) - 1) * trees]
                path_probabilities = ops.concatenate(
                    [path_probabilities * first_branch, path_probabilities * (1 - first_branch)], 1
                )
            return ops.log(ops.matmul(path_probabilities, ops.softmax(self.leaves)) / trees)

    return lambda x: Forest()(keras.layers.Dense((2**depth - 1) * trees, activation="sigmoid")(x))


def build_keras_embedding(channels: int) -> Any:
    import keras

    class Embed(keras.layers.Layer):  # type: ignore[misc]
        def build(self, shape: Any) -> None:
            self.scale, self.offset = (self.add_weight((shape[1], channels)) for _ in range(2))

        def call(self, x: Any) -> Any:
            return x[:, :, None] * self.scale + self.offset

    return Embed()


def apply_keras_layer(layer: Settings, x: Any, saved: dict[str, Any]) -> Any:
    import keras
    from keras import layers

    penalty = keras.regularizers.L2(layer["l2"]) if "l2" in layer else None
    window = {"kernel_size": layer.get("kernel", 3), "strides": layer.get("stride", 1), "padding": "same"}
    size = layer.get("size", 2)
    match layer["type"]:
        case "dense":
            x = layers.Flatten()(x) if x.ndim > 2 else x
            return layers.Dense(layer.get("units", x.shape[1]), kernel_regularizer=penalty)(x)
        case "conv":
            x = layers.Reshape((-1, 1))(x) if x.ndim == 2 else x
            return layers.Conv1D(layer["filters"], **window, kernel_regularizer=penalty)(x)
        case "conv2d":
            if x.ndim == 2:
                side = math.ceil(math.sqrt(x.shape[1]))
                x = layers.Reshape((side, side, 1))(keras.ops.pad(x, [(0, 0), (0, side * side - x.shape[1])]))
            return layers.Conv2D(layer["filters"], **window, kernel_regularizer=penalty)(x)
        case "batch-norm":
            return layers.BatchNormalization(momentum=layer.get("momentum", 0.9), epsilon=layer.get("epsilon", 1e-3))(x)
        case "relu":
            return layers.ReLU()(x)
        case "max-pool":
            # Keras would pad both ends. These values come from a ReLU, so zeros at the far end change no maximum.
            x = layers.ZeroPadding1D((0, -x.shape[1] % size))(x) if -x.shape[1] % size > 1 else x
            return layers.MaxPooling1D(size, padding="same")(x)
        case "average-pool":
            return (layers.AveragePooling2D if x.ndim == 4 else layers.AveragePooling1D)(size, padding="same")(x)
        case "global-average-pool":
            return layers.GlobalAveragePooling1D()(x)
        case "gelu":
            return layers.Activation("gelu")(x)
        case "embed":
            return build_keras_embedding(layer["channels"])(x)
        case "layer-norm":
            return layers.LayerNormalization()(x)
        case "attention":
            return layers.MultiHeadAttention(layer["heads"], x.shape[-1] // layer["heads"])(x, x)
        case "lstm":
            lstm = layers.LSTM(layer["units"])
            return (layers.Bidirectional(lstm) if layer.get("bidirectional") else lstm)(x)
        case "add":
            return x + saved[layer["name"]]
        case "dropout":
            return layers.Dropout(layer["rate"])(x)
        case "keep":
            saved[layer["name"]] = x
            return x
        case "concat":
            return layers.Concatenate()([layers.Flatten()(saved[layer["name"]]), x])
        case "forest":
            return build_keras_forest(layer)(x)
    raise ValueError(f"no benchmark uses the layer {layer}")


def build_keras_model(settings: Settings, inputs: int, classes: int) -> Any:
    """The compiled model, which outputs logits."""
    import keras

    x = input_tensor = keras.Input((inputs,))
    saved: dict[str, Any] = {}
    for layer in append_output_layer(settings, classes):
        x = apply_keras_layer(layer, x, saved)
    model = keras.Model(input_tensor, x)
    loss = keras.losses.BinaryCrossentropy if x.shape[1] == 1 else keras.losses.SparseCategoricalCrossentropy
    momentum = settings.get("optimizer", {}).get("momentum")
    rate = settings["rate"]
    optimizer = keras.optimizers.Adam(rate) if momentum is None else keras.optimizers.SGD(rate, momentum)
    model.compile(optimizer, loss(from_logits=True))
    return model


def build_torch_model(settings: Settings, inputs: int, classes: int) -> tuple[Any, Any]:
    """The network, with Keras's initial weights, and its optimizer, which also applies the L2 penalty."""
    import torch
    from torch_network import Network

    layers = append_output_layer(settings, classes)
    network, groups = Network(inputs, layers, channels_last=False), []
    for layer, module in zip(layers, network.parts, strict=True):
        groups.append({"params": list(module.parameters()), "weight_decay": 2 * layer.get("l2", 0)})
        if isinstance(module, torch.nn.Linear | torch.nn.Conv1d | torch.nn.Conv2d) and module.bias is not None:
            torch.nn.init.xavier_uniform_(module.weight)
            torch.nn.init.zeros_(module.bias)
    decays = {group["weight_decay"] for group in groups}
    merged = [
        {"params": [p for g in groups if g["weight_decay"] == d for p in g["params"]], "weight_decay": d}
        for d in decays
    ]
    momentum = settings.get("optimizer", {}).get("momentum")
    if momentum is None:
        return network, torch.optim.Adam(merged, settings["rate"], fused=True)
    return network, torch.optim.SGD(merged, settings["rate"], momentum, fused=True)
