"""Train three of the papers' models on their tables, and score them on real captures before and after adapting.

usage: deploying.py BINARY DATA_DIRECTORY WORK_DIRECTORY

A model or a result that is already in WORK_DIRECTORY is kept, so a run can be resumed.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

NETWORK_BUDGET = ["--recipe", "cnn-mlp", "--cap", "3000", "--epochs", "3"]
MODELS = {
    "nf-bot-iot-v2": ("tables/nf-bot-iot-v2/botiot_reduced.csv.gz", NETWORK_BUDGET),
    "iot-23": ("tables/iot23/raw-sample.csv.gz", NETWORK_BUDGET),
    "cicids2017": ("tables/cicids2017/cicids2017-combined.csv.gz", ["--recipe", "boosted"]),
}
# Three devices for a week each. The first half of each is adapted on, and the second is held out.
BENIGN_DIRECTORY = "traffic/benign/florida-tech"
KINDS = ["flood", "scan"]


def write_truth_file(data: Path, path: Path) -> None:
    """Lists the packet captures of floods and scans of both collections."""
    lines = ["file\tkind\thost\tpeer\thours"]
    for collection in (data / "traffic", data / "field-traffic"):
        for line in (collection / "TRUTH.tsv").read_text().splitlines()[1:]:
            name, kind, *_ = line.split("\t")
            if kind in KINDS and ".pcap" in name:
                lines.append(f"{collection}/{line}")
    path.write_text("\n".join(lines) + "\n")


def run_once(result: Path, *command: object) -> Any:
    """The JSON output of `command`, which is kept in `result`."""
    if not result.exists():
        arguments = [*map(str, command), "--format", "json"]
        result.write_bytes(subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout)
    return json.loads(result.read_text())


def format_row(name: str, state: str, assessment: Any) -> str:
    benign, kinds = assessment["held_out"], assessment["attacks"]["kinds"]
    cells = [
        f"{assessment['flagged_share']:.2%}",
        f"{benign['false_alerts']} in {benign['benign_days']:.1f} days",
        f"{benign['false_alerts_per_day']:.2f}",
        benign["false_blocks"],
        *(f"{kinds[kind]['found']} of {kinds[kind]['attacks']}" for kind in KINDS),
    ]
    return "| " + " | ".join(map(str, [name, state, *cells])) + " |"


def main(binary: str, data: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    write_truth_file(data, truth := work / "attacks.tsv")
    print("| Table | Model | Benign flows flagged | False alerts | A day | Would block | Floods found | Scans found |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, (table, options) in MODELS.items():
        model = work / f"{name}.model"
        run_once(work / f"{name}.json", binary, "train", data / table, "-o", model, *options)
        for method, method_options in {"threshold": [], "train": ["--data", data / table, "--epochs", 2]}.items():
            report = run_once(
                work / f"{name}-{method}.json",
                *(binary, "adapt", data / BENIGN_DIRECTORY, "--model", model, "-o", work / f"{name}-{method}.model"),
                *("--test-share", 0.5, "--attacks", truth, "--method", method, *method_options),
            )
            if method == "threshold":
                print(format_row(name, "as trained", report["before"]))
            print(format_row(name, f"`--method {method}`", report["after"]), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]).resolve(), Path(sys.argv[3]))
