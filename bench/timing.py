"""Timing helpers that the benchmarks share."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

BINARY = Path(__file__).resolve().parent.parent / "target/release/flowwarden"


def measure_command(command: Sequence[object], cores: set[int] | None = None) -> tuple[float, float]:
    """Returns the wall time of `command` in seconds and its peak memory in MB, pinned to `cores` if given."""
    with tempfile.NamedTemporaryFile("r") as peak_file:
        # Pinning from Python would fork this large process, which takes longer than a small job.
        pinned = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
        start_time = time.perf_counter()
        process = subprocess.run(
            [*pinned, "/usr/bin/time", "-f", "%M", "-o", peak_file.name, *map(str, command)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        seconds = time.perf_counter() - start_time
        if process.returncode:
            raise RuntimeError(f"{command} failed: {process.stderr.decode()[-500:]}")
        return seconds, int(peak_file.read()) * 1024 / 1e6


def make_timer(function: Callable[[], object]) -> Callable[[], float]:
    def run() -> float:
        start_time = time.perf_counter()
        function()
        return time.perf_counter() - start_time

    return run


def median_seconds(run: Callable[[], float]) -> float:
    """The median of up to five runs, or of fewer once three seconds are spent."""
    seconds: list[float] = []
    while len(seconds) < 5 and sum(seconds) < 3:
        seconds.append(run())
    return statistics.median(seconds)


def build_softflowd_command(capture: object, port: int, ipv6: bool = False) -> list[object]:
    """The command that exports the flows of `capture` to `port` on loopback."""
    # softflowd ignores IPv6 without -6, which requires NetFlow v9.
    return [
        "softflowd",
        *(["-6", "-v", "9"] if ipv6 else []),
        "-d",
        "-c",
        "none",
        "-m",
        "1000000",
        "-r",
        capture,
        "-n",
        f"127.0.0.1:{port}",
    ]
