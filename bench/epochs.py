"""Times whole epochs of `flowwarden train` against Keras's `fit` and a PyTorch loop, validation included.

    python bench/epochs.py [--threads 1] [--rows 16000] [--epochs 1] cnn-mlp

All get the same layers, batch size and numbers of random rows. flowwarden is timed as a whole process, which also reads
the table and tests the model. The peers are timed after a first call that compiles them, and Keras gets the faster of
its graph and XLA modes.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from networks import NETWORK_SHAPES, limit_threads
from networks_peers import Settings, build_keras_model, build_torch_model, load_learner
from timing import BINARY, make_timer

TEST_SHARE, VALIDATION_SHARE = 0.1, 0.1
# Rows and their labels.
Part = tuple[Any, Any]


def time_flowwarden(binary: Path, recipe: str, data: Part, task: str, epochs: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        table, recipe_file = Path(directory, "rows.csv"), Path(directory, "recipe.toml")
        with table.open("w") as file:
            print(*(f"x{index}" for index in range(data[0].shape[1])), "label", sep=",", file=file)
            for row, label in zip(data[0].round(4), data[1], strict=True):
                print(*row, f"attack-{label}" if label else "benign", sep=",", file=file)
        recipe_file.write_text(f'base = "{recipe}"\nsteps = []\nvalidation = {VALIDATION_SHARE}\nlearner.patience = 0')
        options = f"--task {task} --epochs {epochs} --test-share {TEST_SHARE}".split()
        command = f"{binary} train {table} --recipe {recipe_file} -o {directory}/model".split() + options
        return make_timer(lambda: subprocess.run(command, capture_output=True, check=True))()


def time_keras(settings: Settings, classes: int, train: Part, validation: Part, epochs: int, xla: bool) -> float:
    model = build_keras_model(settings, train[0].shape[1], classes)
    model.compile(model.optimizer, model.loss, jit_compile=xla)

    def fit(row_count: int | None, epochs: int) -> None:
        parts = [(rows[:row_count], labels[:row_count]) for rows, labels in (train, validation)]
        model.fit(*parts[0], settings["batch"], epochs, verbose=0, validation_data=parts[1])

    # The last batches are shorter, and XLA compiles each shape.
    for _, labels in train, validation:
        fit(settings["batch"] + len(labels) % settings["batch"], 1)
    return make_timer(lambda: fit(None, epochs))()


def time_torch(settings: Settings, classes: int, train: Part, validation: Part, epochs: int) -> float:
    import torch
    from torch_network import cross_entropy

    network, optimizer = build_torch_model(settings, train[0].shape[1], classes)

    def compute_losses(part: Part, row_count: int | None) -> Any:
        for batch in torch.randperm(len(part[1]))[:row_count].split(settings["batch"]):
            rows, labels = (torch.from_numpy(values)[batch] for values in part)
            yield cross_entropy(network(rows), labels, torch.ones(len(batch)))

    def fit(row_count: int | None, epochs: int) -> None:
        for _ in range(epochs):
            network.train()
            for loss in compute_losses(train, row_count):
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            network.eval()
            with torch.no_grad():
                sum(compute_losses(validation, row_count))

    fit(2 * settings["batch"], 1)
    return make_timer(lambda: fit(None, epochs))()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", default=["cnn-mlp"], help=", ".join(NETWORK_SHAPES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rows", type=int, default=16_000)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--binary", type=Path, default=BINARY)
    options = parser.parse_args()
    limit_threads(options.threads)
    print("| Network | Cores | flowwarden, s | Keras | PyTorch | Speed-up |\n|---|--:|--:|--:|--:|--:|")
    for name in options.networks:
        inputs, classes, _ = NETWORK_SHAPES[name]
        task, rng = "binary" if classes == 2 else "multiclass", np.random.default_rng(0)
        settings = load_learner(name, task)
        data = rng.random((options.rows, inputs), np.float32), rng.integers(classes, size=options.rows)
        fitted_count = round(options.rows * (1 - TEST_SHARE))
        train_count = round(fitted_count * (1 - VALIDATION_SHARE))
        train, validation = ((data[0][part], data[1][part]) for part in np.s_[:train_count, train_count:fitted_count])
        own = time_flowwarden(options.binary, name, data, task, options.epochs)
        keras = min(time_keras(settings, classes, train, validation, options.epochs, xla) for xla in (False, True))
        torch = time_torch(settings, classes, train, validation, options.epochs)
        speed_up = min(keras, torch) / own
        print(f"| {name} | {options.threads} | {own:.1f} | {keras:.1f} | {torch:.1f} | {speed_up:.2f} |", flush=True)


if __name__ == "__main__":
    main()
