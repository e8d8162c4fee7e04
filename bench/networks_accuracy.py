"""Trains a recipe's network in flowwarden and in Keras on the same prepared rows, and compares their test scores.

    python bench/networks_accuracy.py RT_IOT2022.csv.gz rt-cnn5a --seeds 3 --epochs 5

Keras gets the same layers, batch size, sample weights, schedule and early stopping. Each seed has its own split.
"""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from networks_peers import ROOT, Settings, build_keras_model, load_learner
from sklearn.metrics import accuracy_score, f1_score


def load_part(directory: Path, part: str, inputs: int) -> tuple[Any, Any]:
    return np.fromfile(directory / f"{part}.rows", "<f4").reshape(-1, inputs), np.fromfile(
        directory / f"{part}.labels", "<i4"
    )


def predict_with_keras(settings: Settings, directory: Path, inputs: int, classes: int, seed: int) -> Any:
    import keras

    keras.utils.set_random_seed(seed)
    model = build_keras_model(settings, inputs, classes)
    callbacks = [keras.callbacks.EarlyStopping(patience=settings["patience"], restore_best_weights=True)]
    if schedule := settings.get("schedule"):
        plateau = {"factor": schedule["factor"], "patience": schedule["patience"], "min_lr": schedule["floor"]}
        callbacks.append(keras.callbacks.ReduceLROnPlateau(**plateau, min_delta=0))
    model.fit(
        *load_part(directory, "train", inputs),
        sample_weight=np.fromfile(directory / "train.weights", "<f4"),
        validation_data=load_part(directory, "validation", inputs),
        batch_size=settings["batch"],
        epochs=settings["epochs"],
        callbacks=callbacks,
        verbose=0,
    )
    logits = model.predict(load_part(directory, "test", inputs)[0], batch_size=256, verbose=0)
    return logits[:, 0] > 0 if logits.shape[1] == 1 else logits.argmax(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("recipe")
    parser.add_argument("--task", choices=["binary", "multiclass"], default="multiclass")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int, help="by default the recipe's")
    parser.add_argument("--rows", type=int, default=10**9, help="use a stratified sample of this many distinct rows")
    parser.add_argument("--binary", help="the built `network_rows` example; by default cargo builds it")
    options = parser.parse_args()
    if not options.binary:
        subprocess.run(
            "cargo build --release -p flowwarden-models --example network_rows".split(), cwd=ROOT, check=True
        )
    binary = options.binary or ROOT / "target/release/examples/network_rows"
    settings = load_learner(options.recipe, options.task)
    settings["epochs"] = options.epochs or settings["epochs"]

    scores = []
    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory() as name:
            command = [binary, options.data, options.recipe, options.task, seed, settings["epochs"], options.rows, name]
            inputs, classes = map(int, subprocess.check_output([str(part) for part in command]).split())
            directory = Path(name)
            labels = load_part(directory, "test", inputs)[1]
            own_predictions = np.fromfile(directory / "test.probabilities", "<f4").reshape(-1, classes).argmax(1)
            predictions = [own_predictions, predict_with_keras(settings, directory, inputs, classes, seed)]
        accuracies = [100 * accuracy_score(labels, predicted) for predicted in predictions]
        scores.append(accuracies + [100 * f1_score(labels, predicted, average="macro") for predicted in predictions])
        print(f"seed {seed}, {inputs} inputs, {len(labels)} test rows:", np.round(scores[-1], 2), flush=True)
    cells = [f"{statistics.mean(values):.2f} ± {np.std(values, ddof=1):.2f}" for values in zip(*scores, strict=True)]
    print(
        f"\n| Recipe | Accuracy | Keras | Macro-F1 | Keras |\n{'|---' * 5}|\n| {options.recipe} | {' | '.join(cells)} |"
    )


if __name__ == "__main__":
    main()
