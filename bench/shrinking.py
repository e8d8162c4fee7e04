"""Trains some recipes, shrinks each, and prints the metrics of `shrink` with the peak memory of `predict`.

python bench/shrinking.py --data DIR
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from timing import BINARY, measure_command

# The table, the options of `train`, and those of each `shrink`.
CASES = [
    ("nf-bot-iot-v2/botiot_reduced.csv.gz", "cnn-mlp --epochs 8", ["", "--methods int8", "--methods prune,int8"]),
    ("rt-iot2022/RT_IOT2022.csv.gz", "forest", [""]),
    ("rt-iot2022/RT_IOT2022.csv.gz", "boosted", [""]),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--binary", type=Path, default=BINARY)
    options = parser.parse_args()
    binary, tables = options.binary.resolve(), options.data.resolve() / "tables"

    def run(table: str, arguments: str) -> Any:
        command = [binary, *arguments.split(), tables / table, "--format", "json"]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    def print_row(name: str, table: str, model: str, metrics: Any) -> None:
        peak = measure_command([binary, "predict", model, tables / table, "--threads", 1])[1]
        scores = " | ".join(f"{100 * metrics['test'][score]:.2f}" for score in ("accuracy", "macro_f1"))
        size, time, heap = metrics["model_bytes"] / 1e3, metrics["microseconds_per_row"], metrics["memory_bytes"] / 1e6
        print(f"| {name} | {scores} | {size:,.0f} | {time:.3g} | {heap:.3g} | {peak:.0f} |", flush=True)

    print("| Model | Accuracy | Macro-F1 | kB | µs a row | Heap, MB | Process, MB |\n|---" + "|--:" * 6 + "|")
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for table, recipe, shrink_variants in CASES:
            run(table, f"train -o big --seed 1 --recipe {recipe}")
            for shrink_options in shrink_variants:
                result = run(table, f"shrink big -o small {shrink_options}")
                if shrink_options == shrink_variants[0]:
                    print_row(f"`{recipe}`, {table.split('/')[0]}", table, "big", result["before"])
                kept = "; ".join(candidate["name"] for candidate in result["tried"] if candidate["kept"])
                print_row(f"`shrink {shrink_options}`: {kept}", table, "small", result["after"])


if __name__ == "__main__":
    main()
