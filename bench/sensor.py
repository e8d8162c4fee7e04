"""Measure a live sensor between two network namespaces that it creates. Needs root, iproute2, nftables and gcc.

usage: sensor.py BINARY

The only packets sent are those of traffic.c between the two namespaces, for a few seconds.
"""

import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SENSOR_NAMESPACE, SENDER_NAMESPACE = f"flowwarden-near-{os.getpid()}", f"flowwarden-far-{os.getpid()}"
SECONDS = 5
# Written in C, because Python cannot send fast enough to load the sensor.
TRAFFIC_SOURCE = Path(__file__).with_name("traffic.c")
HEADER = (
    "ts\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tproto\tconn_state\thistory\torig_pkts\torig_ip_bytes\tresp_pkts\n"
)


def in_namespace(namespace: str, *command: str) -> list[str]:
    return ["ip", "netns", "exec", namespace, *command]


@contextmanager
def create_namespaces() -> Iterator[None]:
    try:
        script = f"""
            ip netns add {SENSOR_NAMESPACE}; ip netns add {SENDER_NAMESPACE}
            ip -n {SENSOR_NAMESPACE} link add eth0 type veth peer name eth0 netns {SENDER_NAMESPACE}
            ip -n {SENSOR_NAMESPACE} addr add 10.78.0.1/24 dev eth0
            for host in $(seq 2 65); do ip -n {SENDER_NAMESPACE} addr add 10.78.0.$host/24 dev eth0; done
            ip -n {SENSOR_NAMESPACE} link set lo up; ip -n {SENSOR_NAMESPACE} link set eth0 up
            ip -n {SENDER_NAMESPACE} link set eth0 up"""
        subprocess.run(["sh", "-ec", script], check=True)
        yield
    finally:
        for name in SENSOR_NAMESPACE, SENDER_NAMESPACE:
            subprocess.run(["ip", "netns", "del", name], check=False)


def start_sensor(binary: str, state: str, *arguments: str) -> subprocess.Popen[str]:
    sensor = subprocess.Popen(
        in_namespace(SENSOR_NAMESPACE, binary, "detect", *arguments),
        env={**os.environ, "XDG_STATE_HOME": state},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    assert sensor.stderr and any("watching" in line for line in sensor.stderr), "the sensor did not start"
    return sensor


def stop_sensor(sensor: subprocess.Popen[str]) -> str:
    sensor.send_signal(signal.SIGTERM)
    return sensor.communicate()[1]


def get_cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def benchmark_idle(binary: str, directory: str) -> None:
    """A file that was just written is cached in large folios, which the kernel maps whole and counts as resident."""
    copy = shutil.copy(binary, f"{directory}/installed")
    print("idle, just installed:", measure_idle_cost(copy, directory))
    with open(copy) as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    print("idle, read from the disk as after a boot:", measure_idle_cost(copy, directory))


def measure_idle_cost(binary: str, directory: str) -> str:
    sensor = start_sensor(binary, directory, "-i", "eth0")
    time.sleep(1)
    before = get_cpu_seconds(sensor.pid)
    time.sleep(20)
    cpu_fraction = (get_cpu_seconds(sensor.pid) - before) / 20
    sizes = re.findall(r"(?:VmRSS|RssAnon):\s+(\d+)", Path(f"/proc/{sensor.pid}/status").read_text())
    resident, anonymous = (int(size) * 1024 / 1e6 for size in sizes)
    stop_sensor(sensor)
    return f"{cpu_fraction:.2%} of a core, {resident:.1f} MB, of which {anonymous:.1f} are heap and stacks"


def benchmark_capture(binary: str, directory: str) -> None:
    traffic = f"{directory}/traffic"
    subprocess.run(["gcc", "-O2", "-Wall", "-Werror", TRAFFIC_SOURCE, "-o", traffic], check=True)
    with subprocess.Popen(in_namespace(SENSOR_NAMESPACE, traffic, "serve")) as server:
        try:
            for mode in "stream", "mix":
                sensor, packets_before = start_sensor(binary, directory, "-i", "eth0"), count_link_packets()
                subprocess.run(in_namespace(SENDER_NAMESPACE, traffic, mode, str(SECONDS)), check=True)
                packets, cpu_fraction = count_link_packets() - packets_before, get_cpu_seconds(sensor.pid) / SECONDS
                summary = "; ".join(stop_sensor(sensor).splitlines()[-3:])
                print(f"{mode}: {packets:,} packets, {packets / SECONDS:,.0f} a second; {cpu_fraction:.0%} of a core")
                print(f"    {summary}")
        finally:
            server.kill()


def count_link_packets() -> int:
    counters = [f"/sys/class/net/eth0/statistics/{direction}_packets" for direction in ("rx", "tx")]
    return sum(map(int, subprocess.check_output(in_namespace(SENSOR_NAMESPACE, "cat", *counters)).split()))


def benchmark_blocking(binary: str, directory: str) -> None:
    """Times nft from its start until the kernel has the rule, through a wrapper that comes first in PATH."""
    wrapper, times, log = Path(directory, "nft"), Path(directory, "times"), Path(directory, "conn.log")
    nft_path = subprocess.check_output(["which", "nft"], text=True).strip()
    wrapper.write_text(
        f'#!/bin/bash\nstart=$EPOCHREALTIME\n{nft_path} "$@"\necho $start $EPOCHREALTIME $1 >> {times}\n'
    )
    wrapper.chmod(0o755)
    log.write_text(HEADER)
    os.environ["PATH"] = f"{directory}:{os.environ['PATH']}"
    sensor = start_sensor(binary, directory, "--follow", str(log), "--block")
    times.write_text("")
    outcomes = ["REJ\tSr\t1\t60\t1", "RSTO\tShAR\t3\t164\t1"]
    for host in range(10):
        now = time.time() - 3
        rows = (
            f"{now + n / 200}\t10.78.0.10{host}\t999\t10.78.0.1\t{n}\ttcp\t{outcomes[n % 10 == 0]}\n"
            for n in range(1, 600)
        )
        with log.open("a") as file:
            file.writelines(rows)
        assert sensor.stdout and any("block" in line for line in sensor.stdout)
    stop_sensor(sensor)
    durations = [
        float(end) - float(start_time) for start_time, end, flag in map(str.split, times.open()) if flag == "-f"
    ]
    print(f"block: {statistics.median(durations) * 1000:.0f} ms at the median, {max(durations) * 1000:.0f} ms at most")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with create_namespaces(), tempfile.TemporaryDirectory() as temp_directory:
        for benchmark in benchmark_idle, benchmark_capture, benchmark_blocking:
            benchmark(os.path.abspath(sys.argv[1]), temp_directory)
