"""Time `detect` on the same traffic in each input format, at one size and at ten times that size.

usage: readers.py BINARY [HOURS]

The traffic is HOURS (default 2) of 40 simulated devices. It needs GNU time, zstd, xz, bzip2, tar, nfpcapd and nfdump.
Each time is the best of three runs on one thread.
"""

import json
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from link_encoders import ENCODERS
from timing import measure_command

RUNS = 3
ID_COLUMNS = ["ts", "uid", "id.orig_h", "id.orig_p", "id.resp_h", "id.resp_p"]
CONN_COLUMNS = """proto service duration orig_bytes resp_bytes conn_state local_orig local_resp missed_bytes history
orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes tunnel_parents""".split()
Row = dict[str, Any]


def convert_link_type(capture: Path, path: Path, link: int, encode: Callable[[bytes], bytes]) -> None:
    with capture.open("rb") as source, path.open("wb") as out:
        out.write(source.read(24)[:20] + struct.pack("<I", link))
        while header := source.read(16):
            seconds, micros, captured_length, length = struct.unpack("<4I", header)
            frame = encode(source.read(captured_length).ljust(length, b"\0"))
            kept = frame[: len(frame) - length + captured_length]
            out.write(struct.pack("<4I", seconds, micros, len(kept), len(frame)) + kept)


def list_zeek_rows(flow: Row) -> Iterator[tuple[str, Row]]:
    """The rows that Zeek would write for `flow`, with the name of each log."""
    ids = {name: flow[name] for name in ID_COLUMNS}
    if "dns_query" in flow:
        question = {"proto": "udp", "trans_id": flow["id.orig_p"], "query": flow["dns_query"], "qtype": 1}
        yield "dns", ids | question | {"rcode": flow.get("dns_rcode"), "answers": [flow.get("dns_answer", "")]}
    if "tls_server_name" in flow:
        handshake = {"version": "TLSv13", "cipher": "TLS_AES_128_GCM_SHA256", "established": True}
        yield "ssl", ids | handshake | {"server_name": flow["tls_server_name"]}
    if "http_method" in flow:
        request = {"method": flow["http_method"], "host": flow.get("http_host"), "uri": flow.get("http_path")}
        yield "http", ids | request | {"user_agent": flow.get("http_agent"), "status_code": flow.get("http_status")}
    yield "conn", ids | {name: flow.get(name) for name in CONN_COLUMNS}


def list_eve_events(flow: Row) -> Iterator[Row]:
    """The `dns`, `tls`, `http` and `netflow` events that Suricata would write for `flow`."""
    times = (flow["ts"], flow["ts"] + flow.get("duration", 0))
    start, end = (datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f+0000") for time in times)

    def build_event(event_type: str, content: Row, src: str = "orig", dst: str = "resp") -> Row:
        header = {"timestamp": start, "flow_id": int(flow["uid"][1:].encode().hex(), 16) % 2**50}
        source = {"event_type": event_type, "src_ip": flow[f"id.{src}_h"], "src_port": flow[f"id.{src}_p"]}
        destination = {"dest_ip": flow[f"id.{dst}_h"], "dest_port": flow[f"id.{dst}_p"], "proto": flow["proto"]}
        return header | source | destination | {event_type: content}

    if "dns_query" in flow:
        question = {"id": 1, "rrname": flow["dns_query"], "rrtype": "A"}
        yield build_event("dns", question | {"type": "query"})
        yield build_event("dns", question | {"type": "answer", "answers": [{"rdata": flow.get("dns_answer", "")}]})
    if "tls_server_name" in flow:
        yield build_event("tls", {"sni": flow["tls_server_name"], "version": "TLS 1.3"})
    if "http_method" in flow:
        yield build_event("http", {"hostname": flow.get("http_host", ""), "url": "/", "http_method": "GET"})
    for src, dst in [("orig", "resp"), ("resp", "orig")]:
        if packets := flow.get(f"{src}_pkts"):
            counters = {"pkts": packets, "bytes": flow[f"{src}_ip_bytes"] + 14 * packets, "start": start, "end": end}
            yield build_event("netflow", counters, src, dst)


def format_cell(value: object) -> str:
    if isinstance(value, list):
        return ",".join(value) or "-"
    return "-" if value is None else str(value)[0] if isinstance(value, bool) else str(value)


def write_logs(directory: Path) -> None:
    """Converts `flows.json` to Zeek's directories and to streams of Zeek and Suricata."""
    with ExitStack() as stack, (directory / "flows.json").open() as flows:
        files: dict[str, Any] = {}

        def append_line(name: str, line: str, header: str = "") -> None:
            if name not in files:
                (directory / name).parent.mkdir(exist_ok=True)
                files[name] = stack.enter_context((directory / name).open("w"))
                files[name].write(header)
            files[name].write(line + "\n")

        for flow in map(json.loads, flows):
            for log, row in list_zeek_rows(flow):
                header = "\t".join(["#fields", *row]) + "\n"
                append_line(f"zeek-tsv/{log}.log", "\t".join(map(format_cell, row.values())), header)
                present = {name: value for name, value in row.items() if value is not None}
                append_line(f"zeek-json/{log}.log", json.dumps(present, separators=(",", ":")))
                append_line("zeek-stream.json", json.dumps({"_path": log} | present, separators=(",", ":")))
            for event in list_eve_events(flow):
                append_line("eve-syslog.log", "Jan  2 09:00:00 fw suricata[1]: " + json.dumps(event))


def write_inputs(binary: str, directory: Path, hours: int) -> Iterator[str]:
    """Yields the name of each input once it is written. One that is made for a single measurement is then removed."""

    def run_script(script: str) -> None:
        subprocess.run(["sh", "-ec", script, binary], cwd=directory, check=True, capture_output=True)

    run_script(f"$0 simulate -o . --devices 40 --outage false --attacks port-scan --hours {hours}")
    run_script("mv network-1.pcap plain.pcap; $0 flows plain.pcap --format json > flows.json")
    write_logs(directory)
    yield from ["zeek-tsv/conn.log", "zeek-tsv", "zeek-json/conn.log", "zeek-json", "zeek-stream.json"]
    yield from ["eve-syslog.log", "plain.pcap"]
    for name, (link, encode) in ENCODERS.items():
        convert_link_type(directory / "plain.pcap", directory / f"{name}.pcap", link, encode)
        yield f"{name}.pcap"
        (directory / f"{name}.pcap").unlink()
    shutil.make_archive(str(directory / "zeek"), "zip", directory / "zeek-tsv")
    yield "zeek.zip"
    run_script("mkdir nfcapd; nfpcapd -r plain.pcap -w nfcapd")
    for name, command in {
        "zeek.tar.gz": "tar -cz zeek-tsv",
        "conn.log.zst": "zstd < zeek-tsv/conn.log",
        "conn.log.xz": "xz -1 < zeek-tsv/conn.log",
        "conn.log.bz2": "bzip2 < zeek-tsv/conn.log",
        "flows.parquet": "$0 flows plain.pcap --format parquet",
        "nfdump.csv": "nfdump -R nfcapd -o csv",
        "nfdump.json": "nfdump -R nfcapd -o json",
    }.items():
        run_script(f"{command} > {name}")
        yield name


def measure_inputs(binary: str, hours: int) -> dict[str, tuple[float, float, float]]:
    """The size in MB, the seconds and the peak memory in MB of each input."""
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        for name in write_inputs(binary, Path(directory), hours):
            path = Path(directory, name)
            size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])) / 1e6
            results[name] = (size, *min(measure_command([binary, "detect", path, "--threads", 1]) for _ in range(RUNS)))
    return results


def main(binary: str, hours: str = "2") -> None:
    small, large = (measure_inputs(str(Path(binary).resolve()), scale * int(hours)) for scale in (1, 10))
    print("| Input | MB | Seconds | MB/s | Peak MB | Peak MB at a tenth |\n|---|--:|--:|--:|--:|--:|")
    for name, (size, seconds, peak) in large.items():
        print(f"| {name} | {size:.0f} | {seconds:.2f} | {size / seconds:.0f} | {peak:.0f} | {small[name][2]:.0f} |")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
