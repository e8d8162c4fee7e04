"""Runs every benchmark, and prints the tables of docs/performance.md. Allow 45 minutes on two cores.

    pip install ./python -r bench/requirements.txt
    python bench/all.py --data DIR --capture LARGE.pcap SMALL.pcap [--only commands --only networks]

It also needs GNU time, softflowd, nfdump, libndpi-bin, zstd, xz and bzip2; for `sensor`, root and nftables; for
`console`, nats-server, npm and Chromium.
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from timing import BINARY

BENCH_DIRECTORY = Path(__file__).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the directory that holds `tables/`")
    parser.add_argument("--capture", type=Path, nargs=2, required=True, help="a large and a small capture")
    parser.add_argument("--only", action="append", help="a script's name, without its extension")
    options = parser.parse_args()
    data, captures = ["--data", options.data.resolve()], [path.resolve() for path in options.capture]
    benchmarks: list[Sequence[object]] = [
        ["commands"],
        ["flows", BINARY, *captures],
        ["readers", BINARY],
        ["sensor", BINARY],
        ["churn", BINARY],
        *(["console", subcommand] for subcommand in ("views", "pages", "worker", "fleet")),
        *(["workbench", subcommand, *data] for subcommand in ("speed", "memory", "accuracy")),
        *(["networks", "--threads", threads] for threads in (1, 2)),
        ["epochs"],
        ["explaining", *data],
        ["shrinking", *data],
        ["deploying", BINARY, options.data.resolve(), "target/deploying"],
        ["python_package", *data, "--capture", *captures],
    ]
    subprocess.run("cargo build --release --locked --bins --examples".split(), cwd=BENCH_DIRECTORY.parent, check=True)
    failed = []
    for name, *arguments in benchmarks:
        if name in (options.only or [name]):
            print("\n##", name, *arguments, end="\n\n", flush=True)
            if subprocess.run(
                [sys.executable, BENCH_DIRECTORY / f"{name}.py", *map(str, arguments)], cwd=BENCH_DIRECTORY.parent
            ).returncode:
                failed.append(name)
    sys.exit(f"failed: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
