"""Times the console and the broker path. Build first:

    cargo build --release --bins --example fill-store --example publish-sites
    python bench/console.py views STORE       # fills STORE with a million incidents if it does not exist
    python bench/console.py pages STORE       # the same in Chromium, whose driver it installs with npm
    python bench/console.py worker            # one worker on a backlog
    python bench/console.py fleet             # 1,000 live sites

Everything runs on loopback, and the last two need nats-server.
"""

import argparse
import contextlib
import json
import os
import re
import resource
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

VIEWS = [
    "overview",
    "overview?hours=720",
    "overview?site=site-7&hours=168",
    "sites",
    "incidents",
    "incidents?before=1000",
    "incidents?status=new",
    "incidents?status=false",
    "incidents?status=new&before=1000",
    "incidents?site=site-7&severity=2&kind=flood",
    "incidents?kind=scan&severity=1&status=new&ongoing=false",
    "incidents?kind=flood&search=scan",
    "incidents?search=192.168",
    "incidents?search=cam+203.7",
    "incidents?search=camera+plug",
    "incidents?search=192.168+reached+times+camera+plug&status=new&ongoing=false",
    "incidents?search=nothing",
    "incidents/100",
    "devices",
    "devices?search=nothing",
    "devices?skip=29000",
    "devices/site-7/02:00:00:00:07:03",
    "history",
    "history?group=true",
    "history?peer=203.0.0.7",
    "history?peer=203.9.9.9",
    "history?peer=nothing.example",
    "history?peer=203.0.0.7&port=80&group=true",
    "history?site=site-7&device=camera&port=8883",
    "history?site=site-7&to=1",
    "rules",
    "blocks",
    "model",
]
# The dashboard has a page at the path of every other view.
PAGES = [view for view in VIEWS if not re.match("sites|blocks|.*(before|site|group)=", view)]


@contextlib.contextmanager
def run_server(command: list[str | Path], pattern: str) -> Iterator[tuple[int, str]]:
    """Runs a server until the block ends. Yields its process ID and the first group of `pattern` in its log."""
    with tempfile.NamedTemporaryFile("r") as log:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        try:
            while not (match := re.search(pattern, Path(log.name).read_text())):
                if process.poll() is not None:
                    raise SystemExit(Path(log.name).read_text())
                time.sleep(0.005)
            yield process.pid, match[1]
        finally:
            process.kill()
            process.wait()
            print(*[line for line in Path(log.name).read_text().splitlines(True) if "warning" in line][:5], end="")


def get_json(url: str) -> Any:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return json.load(response)


def start_console(
    build_directory: Path, store: Path, *extra_arguments: str
) -> contextlib.AbstractContextManager[tuple[int, str]]:
    return run_server(
        [build_directory / "flowwarden", "serve", "--store", store, "--listen", "127.0.0.1:0", *extra_arguments],
        r"(http://.*)\n",
    )


def start_broker(directory: Path) -> contextlib.AbstractContextManager[tuple[int, str]]:
    return run_server(["nats-server", "-js", "-sd", directory, "-a", "127.0.0.1", "-p", "-1"], r"connections on (.*)\n")


def start_worker(build_directory: Path, url: str) -> contextlib.AbstractContextManager[tuple[int, str]]:
    return run_server([build_directory / "flowwarden", "detect", url, "--threads", "1"], "(working)")


def get_cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def get_peak_megabytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def get_directory_bytes(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def wait_for_sites(api: str, sites: int, poll_interval: float) -> None:
    while get_json(f"{api}/api/overview")["sensors"]["finished"] < sites:
        time.sleep(poll_interval)


def time_requests(api: str, view: str) -> Iterator[float]:
    for _ in range(9):
        start_time = time.perf_counter()
        get_json(f"{api}/api/{view}")
        yield 1000 * (time.perf_counter() - start_time)


def benchmark_views(build_directory: Path, store: Path, in_browser: bool) -> None:
    if not store.exists():
        subprocess.run([build_directory / "examples/fill-store", store, "1000000", "1000"], check=True)
    with start_console(build_directory, store) as (_, api):
        count = sum(group["count"] for group in get_json(f"{api}/api/overview")["tallies"])
        print(f"{count:,} incidents in {get_directory_bytes(store) / 1e9:.2f} GB; milliseconds, first and median of 9")
        if in_browser:
            driver = Path(__file__).parent / "../tests/console"
            subprocess.run(["npm", "ci", "--silent"], cwd=driver, check=True)
            lines = subprocess.check_output(["node", driver / "timing.js", api, *PAGES])
            measured = dict(zip(PAGES, map(json.loads, lines.splitlines()), strict=True))
        else:
            measured = {view: list(time_requests(api, view)) for view in VIEWS}
        for view, times in measured.items():
            print(f"{times[0]:7.1f} {statistics.median(times):7.1f}  {view}")


def benchmark_backlog(build_directory: Path, directory: Path, sites: int, flows: int) -> None:
    with start_broker(directory / "broker") as (_, address):
        url = f"nats://{address}"
        subprocess.run(
            [build_directory / "examples/publish-sites", url, str(sites), str(flows // sites), "0"], check=True
        )
        with start_console(build_directory, directory / "store", "--from", url) as (_, api):
            start_time = time.perf_counter()
            with start_worker(build_directory, url) as (pid, _):
                wait_for_sites(api, sites, 0.1)
                seconds = time.perf_counter() - start_time
                print(f"{flows:,} flows of {sites} sites, from the worker's start to the store: {seconds:.2f} s")
                print(f"{flows / seconds:,.0f} flows a second; {flows / get_cpu_seconds(pid):,.0f} a second of its CPU")
                bytes_per_flow = get_directory_bytes(directory / "broker") / flows
                print(f"worker {get_peak_megabytes(pid):.0f} MB; broker {bytes_per_flow:.0f} B each")


def benchmark_fleet(build_directory: Path, directory: Path, sites: int, rate: int, seconds: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with (
        start_broker(directory / "broker") as (broker_pid, address),
        start_console(build_directory, directory / "store", "--from", url := f"nats://{address}") as (console_pid, api),
        start_worker(build_directory, url) as (worker_pid, _),
    ):
        subprocess.run(
            [build_directory / "examples/publish-sites", url, str(sites), str(rate * seconds), str(seconds)], check=True
        )
        end_time = time.perf_counter()
        wait_for_sites(api, sites, 1.0)
        now = time.perf_counter()
        print(f"{sites} sites at {rate} flows a second; all stored {now - end_time:.1f} s after the last was sent")
        for name, pid in [("broker", broker_pid), ("worker", worker_pid), ("console", console_pid)]:
            print(f"{name:8} {get_cpu_seconds(pid):6.1f} s of CPU, start included {get_peak_megabytes(pid):6.0f} MB")
        for stream in sorted(directory.glob("broker/jetstream/*/streams/*")):
            print(f"{stream.name:24} {get_directory_bytes(stream) / 1e6:6.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=["views", "pages", "worker", "fleet"])
    parser.add_argument("store", nargs="?", type=Path, default=Path("target/million"))
    parser.add_argument("--built", type=Path, default=Path("target/release"))
    parser.add_argument("--sites", type=int)
    parser.add_argument("--flows", type=int, default=1_000_000)
    parser.add_argument("--rate", type=int, default=10)
    parser.add_argument("--seconds", type=int, default=40)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if args.benchmark in ("views", "pages"):
            benchmark_views(args.built, args.store, in_browser=args.benchmark == "pages")
        elif args.benchmark == "worker":
            benchmark_backlog(args.built, Path(directory), args.sites or 10, args.flows)
        else:
            benchmark_fleet(args.built, Path(directory), args.sites or 1000, args.rate, args.seconds)


if __name__ == "__main__":
    main()
