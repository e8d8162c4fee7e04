"""Time `flows` and `detect` against softflowd, nfpcapd and ndpiReader on one capture.

usage: flows.py BINARY LARGE.pcap SMALL.pcap

The programs are interleaved, so that background load affects them equally. Each time is the best of five runs.
"""

import os
import socket
import subprocess
import sys
import tempfile

from timing import build_softflowd_command, measure_command

RUNS = 5
FEATURE_SETS = ["netflow-v2", "netflow-v3", "cicflowmeter", "cicflowmeter-2017", "packet-sequence"]


def main(binary: str, large: str, small: str) -> None:
    all_cores = os.sched_getaffinity(0)
    one_core = {max(all_cores)}
    with tempfile.TemporaryDirectory() as directory, socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.1", 0))
        log = f"{directory}/conn.log"
        with open(log, "w") as out:
            subprocess.run([binary, "flows", large], stdout=out, check=True)
        cases: dict[str, tuple[list[object], set[int]]] = {
            "softflowd, one core": (build_softflowd_command(large, collector.getsockname()[1]), one_core),
            "nfpcapd, one core": (["nfpcapd", "-r", large, "-w", directory], one_core),
            "nfpcapd, all cores": (["nfpcapd", "-r", large, "-w", directory], all_cores),
            "ndpiReader, one core": (["ndpiReader", "-q", "-i", large], one_core),
            "flows, one core": ([binary, "flows", large], one_core),
            "flows --format json, one core": ([binary, "flows", large, "--format", "json"], one_core),
            **{
                f"flows --feature-set {name}, one core": ([binary, "flows", large, "--feature-set", name], one_core)
                for name in FEATURE_SETS
            },
            "flows --feature-set cicflowmeter, all cores": (
                [binary, "flows", large, "--feature-set", "cicflowmeter"],
                all_cores,
            ),
            "flows, all cores": ([binary, "flows", large], all_cores),
            "detect, one core": ([binary, "detect", large], one_core),
            "detect, all cores": ([binary, "detect", large], all_cores),
            "detect on its log, all cores": ([binary, "detect", log], all_cores),
            "detect on the small capture": ([binary, "detect", small], all_cores),
        }
        rounds = [{name: measure_command(*case) for name, case in cases.items()} for _ in range(RUNS)]
    best = {name: min(results[name] for results in rounds) for name in cases}
    peer = min(seconds for name, (seconds, _) in best.items() if name.startswith(("softflowd", "nfpcapd")))
    print("| Command | Seconds | Peak MB | Speed against the faster peer |\n|---|---|---|---|")
    for name, (seconds, megabytes) in best.items():
        ratio = "" if "small" in name or "log" in name else f"{peer / seconds:.1f}"
        print(f"| {name} | {seconds:.3f} | {megabytes:.0f} | {ratio} |")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
