"""Fills fuzz/corpus with small inputs, most of them written by flowwarden itself.

Usage: python3 fuzz/seed.py FLOWWARDEN [TARGET...]

If FLOWWARDEN_DATA is set, its conformance captures and NetFlow datagrams are added, for the tunnels and templates that
the simulator does not generate.
"""

import bz2
import gzip
import importlib
import io
import json
import lzma
import os
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The benchmark has an encoder for each link type.
sys.path.append(str(ROOT / "bench"))
link_encoders = importlib.import_module("link_encoders")
SMALL_NETWORK = """learner = { type = "network", epochs = 1, layers = [
    { type = "conv", filters = 2 }, { type = "batch-norm" }, { type = "relu" }, { type = "max-pool", size = 2 },
    { type = "keep", name = "a" }, { type = "dense", units = 3 }, { type = "relu" }, { type = "concat", name = "a" },
] }"""
SMALL_RECIPES = [
    'learner = { type = "boosted", rounds = 2, depth = 2, monotone = { a = 1 } }',
    'steps = [{ type = "box-cox" }, { type = "winsorise" }]\nlearner = { type = "forest", trees = 2, depth = 2 }',
    'steps = [{ type = "robust" }, { type = "pca", keep = 2 }]\nlearner = { type = "knn" }',
    'steps = [{ type = "select", by = "anova", keep = 2 }, { type = "smote" }]\nlearner = { type = "logistic" }',
    'steps = [{ type = "lof" }, { type = "ordinal" }, { type = "log" }]\nlearner = { type = "tree", depth = 2 }',
    'learner = { type = "bagging", members = ["tree", "logistic"] }',
    'learner = { type = "network", epochs = 1, layers = [{ type = "forest", trees = 2, depth = 2, features = 1 }] }',
    'threshold = { false_alarms = 0.5 }\nvalidation = 0.3\nlearner = { type = "open-set", supervised = "tree" }',
    SMALL_NETWORK,
]


def run_flowwarden(*arguments: str) -> bytes:
    return subprocess.run([BINARY, *arguments], check=True, capture_output=True).stdout


def find_real_data(pattern: str) -> list[Path]:
    return sorted(Path(os.environ["FLOWWARDEN_DATA"]).glob(pattern)) if "FLOWWARDEN_DATA" in os.environ else []


def generate_exporter_datagrams() -> Iterator[bytes]:
    """IPFIX records of firewall sessions, NAT, sampling and biflows, in which every element has four bytes."""
    for elements in [(233, 231, 232, 298), (230, 225, 226, 228), (2, 61, 309, 310), (2, 239, 396, 397)]:
        ids = [8, 12, 4, 7, 11, *elements]
        template = struct.pack(
            f">{4 + 2 * len(ids)}H", 2, 8 + 4 * len(ids), 256, len(ids), *(v for n in ids for v in (n, 4))
        )
        rows = [(1, 2, 6, 3, 4, 5, 9, 9, 9), (2, 1, 6, 4, 3, 1, 9, 1, 3), (1, 2, 6, 3, 4, 2, 99, 99, 99)]
        yield b"NEXT".join(struct.pack(">H14x", 10) + template + struct.pack(">2H9I", 256, 40, *row) for row in rows)


def generate_packets() -> Iterator[bytes]:
    capture, records, offset = Path("network-1.pcap").read_bytes(), [], 24
    while offset < len(capture):
        end = offset + 16 + struct.unpack_from("<I", capture, offset + 8)[0]
        records.append(capture[offset:end])
        offset = end
    for start in range(0, len(records), len(records) // 60):
        yield capture[:24] + b"".join(records[start : start + 24])
    yield gzip.compress(capture[:24] + b"".join(records[:4]))
    blocks = [(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)), (1, struct.pack("<II", 1, 0))]
    blocks += [(6, bytes(4) + record + bytes(-len(record) % 4)) for record in records[:12]]
    yield b"".join(
        struct.pack(f"<II{len(body)}sI", kind, len(body) + 12, body, len(body) + 12) for kind, body in blocks
    )
    yield struct.pack(">HH20x4B4B8xII24x", 5, 1, 192, 168, 1, 2, 192, 168, 1, 3, 4, 240)
    for link, encode in link_encoders.ENCODERS.values():
        frames = [encode(record[16:]) for record in records[:6]]
        header = capture[:20] + struct.pack("<I", link)
        yield header + b"".join(struct.pack("<4I", 1, 0, len(frame), len(frame)) + frame for frame in frames)
    yield from generate_exporter_datagrams()
    yield from (path.read_bytes()[:4096] for path in find_real_data("conformance/*.pcap*"))
    yield from (
        b"NEXT".join(map(Path.read_bytes, sorted(path.glob("*.dat"))))[:4096] for path in find_real_data("netflow/*")
    )


def generate_analyzers() -> Iterator[bytes]:
    def encode_flow(protocol: int, port: int, messages: list[tuple[bool, bytes]]) -> bytes:
        records = (struct.pack(">BH", is_reply, len(payload)) + payload for is_reply, payload in messages)
        return struct.pack(">BH", protocol, port) + b"".join(records)

    # The reference capture has Ethernet frames with no IP or TCP options, and its clients are in 192.168.0.0/16.
    capture, offset = (ROOT / "crates/flows/tests/flows/protocols.pcap").read_bytes(), 24
    flows: dict[tuple[int, int, int], list[tuple[bool, bytes]]] = {}
    while offset < len(capture):
        frame = capture[offset + 16 : offset + 16 + struct.unpack_from("<I", capture, offset + 8)[0]]
        protocol, is_reply, ports = frame[23], frame[26] != 192, struct.unpack_from(">HH", frame, 34)
        payload = frame[54 if protocol == 6 else 42 :]
        flows.setdefault((protocol, ports[not is_reply], ports[is_reply]), []).append((is_reply, payload))
        offset += 16 + len(frame)
    yield from (encode_flow(protocol, port, messages) for (protocol, port, _), messages in flows.items())
    # Messages alternate, starting with the client's.
    for protocol, port, messages in [
        (1, 0, [bytes(range(56)), b"text " * 9]),
        (6, 21, [b"", b"220 a\r\n", b"USER a\r\nPASS b\r\nSTOR c.txt\r\n", b"530 a\r\n"]),
        (6, 23, [b"", b"login: ", b"a\r\n", b"Password: ", b"b\r\n", b"Login incorrect\r\n# "]),
        (
            6,
            80,
            [b"GET /a?pwd=%27+or+1=1;+whoami HTTP/1.1\r\nAuthorization: Basic a\r\n\r\n", b"HTTP/1.1 401 a\r\n\r\n"],
        ),
        (6, 445, [b"\0\0\0\x0e\xfeSMB" + bytes(8) + b"\x01\0"] * 2),
        (6, 554, [b"PLAY rtsp://a RTSP/1.0\r\nAuthorization: Digest a\r\n\r\n", b"RTSP/1.0 401 a\r\n\r\n"]),
        (6, 3333, [b'{"method":"mining.subscribe"}\n', b'{"method":"mining.notify"}\n']),
        (6, 6379, [b"*2\r\n$4\r\nAUTH\r\n$1\r\na\r\n", b"-ERR\r\n"]),
        (6, 9000, [b"a@b:~$ ", b"\x7fELF"]),
        (17, 1900, [b"NOTIFY * HTTP/1.1\r\nNT: a\r\nSERVER: b\r\n\r\n"]),
        (17, 5353, [b"\0\0\x84\0\0\0\0\x01\0\0\0\0\x02_a\x04_tcp\x05local\0\0\x0c\0\x01\0\0\0\x01\0\x02\xc0\x0c"]),
    ]:
        yield encode_flow(protocol, port, [(index % 2 == 1, payload) for index, payload in enumerate(messages)])


def generate_log_excerpts(*arguments: str, header: int) -> Iterator[bytes]:
    rows = run_flowwarden("flows", "network-1.pcap", *arguments).splitlines(keepends=True)
    for start in range(header, len(rows), len(rows) // 5):
        yield b"".join(rows[:header] + rows[start : start + 8])


def generate_encodings(table: bytes) -> Iterator[bytes]:
    yield gzip.compress(table)
    yield table.decode().encode("utf-16")
    yield b"\xef\xbb\xbfExport\r\n\r\n" + table.replace(b",", b";").replace(b"\n", b"\r\n")


def generate_logs() -> Iterator[bytes]:
    for file_format, header in [("zeek", 7), ("json", 0), ("csv", 1)]:
        yield from generate_log_excerpts("--format", file_format, header=header)
    yield from generate_encodings(next(generate_log_excerpts("--format", "csv", header=1)))
    yield from (path.read_bytes()[:2048] for path in find_real_data("traffic/**/*.labeled")[:3])
    alert = json.loads(run_flowwarden("detect", "network-1.pcap", "--format", "eve").splitlines()[0])
    link_and_tcp_fields = {"ether": {"src_macs": ["02:00:00:00:00:01"], "dest_macs": []}, "tcp": {"tcp_flags_ts": "1b"}}
    flow = (
        alert
        | link_and_tcp_fields
        | {"event_type": "flow", "app_proto": "tls", "flow": alert["flow"] | {"end": alert["timestamp"]}}
    )
    yield f"{json.dumps(alert)}\n{json.dumps(flow)}\n".encode()
    yield f"fw suricata[1]: {json.dumps(flow)}\nfw cron: a\n".encode()
    for event_type, content in {
        "dns": {"type": "answer", "id": 1, "rrname": "a.b.com", "rrtype": "A", "answers": [{"rdata": "1.2.3.4"}]},
        "tls": {"sni": "a.b", "version": "TLS 1.2", "subject": "CN=a", "notbefore": "2020-01-01T00:00:00"},
        "http": {"hostname": "a.b", "url": "/a?b=c", "http_method": "GET", "status": 404},
        "dhcp": {"client_mac": "02:00:00:00:00:01", "assigned_ip": flow["src_ip"], "hostname": "a"},
        "netflow": flow["flow"] | {"pkts": 1, "bytes": 60},
    }.items():
        yield json.dumps([flow | {"event_type": event_type, event_type: content}, flow], indent=1).encode()
    for rows in generate_zeek_rows():
        yield "".join(json.dumps(row) + "\n" for row in rows).encode()
    nfdump_row = {"first": "2027-01-02T09:00:00.000", "proto": 6, "src4_addr": "10.0.0.1", "dst4_addr": "10.0.0.2"}
    yield json.dumps([nfdump_row | {"in_bytes": 9, "out_bytes": 1, "event_id": event} for event in "52"]).encode()
    yield b"ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt\n2027-01-02 09:00:00,,0.1,::1,::2,1,8.0,TCP,...AP.SF,1,40\nSummary\n"
    Path("few.log").write_bytes(next(generate_log_excerpts(header=7)))
    yield run_flowwarden("flows", "few.log", "--format", "parquet")


def generate_zeek_rows() -> Iterator[list[dict[str, object]]]:
    """For each protocol log, a conn row and a row of that log."""
    ids = {"ts": 1, "uid": "C1", "id.orig_h": "10.0.0.1", "id.orig_p": 1, "id.resp_h": "10.0.0.2", "id.resp_p": 53}
    logs: dict[str, dict[str, object]] = {
        "dns": {"trans_id": 1, "query": "a\\x01.b.com", "qtype": 16, "rcode": 0, "answers": ["10.0.0.2"]},
        "ssl": {"established": True, "server_name": "a", "version": "TLSv12", "cert_chain_fps": ["f"]},
        "x509": {"fingerprint": "f", "certificate.subject": "CN=a", "certificate.not_valid_after": 9},
        "http": {"method": "GET", "uri": "/a?pwd=1", "status_code": 401, "username": "a", "resp_mime_types": ["a/pdf"]},
        "dhcp": {"mac": "02:00:00:00:00:01", "assigned_addr": "10.0.0.1", "host_name": "a", "msg_types": ["ACK"]},
        "ssh": {"auth_attempts": 2, "auth_success": False},
        "ftp": {"command": "PASS", "arg": "a", "reply_code": 530},
        "mqtt_subscribe": {"action": "MQTT::SUBSCRIBE", "topics": ["#"]},
        "modbus": {"func": "unknown-131", "unit": 1},
    }
    for path, fields in logs.items():
        yield [{"_path": "conn", **ids, "proto": "tcp", "conn_state": "SF"}, {"_path": path, **ids, **fields}]


def generate_archives() -> Iterator[bytes]:
    def format_tsv(row: dict[str, object]) -> str:
        cells = (",".join(value) if isinstance(value, list) else str(value) for value in row.values())
        return "#fields\t" + "\t".join(row) + "\n" + "\t".join(cells) + "\n"

    yield from ("".join("NEXT" + format_tsv(row) for row in rows).encode() for rows in generate_zeek_rows())
    yield from map(Path.read_bytes, sorted(ROOT.glob("crates/common/tests/archives/table.*")))
    log = next(generate_log_excerpts("--format", "json", header=0))
    yield from (bz2.compress(log, 1), lzma.compress(log, preset=0))
    for method in [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2]:
        with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
            archive.writestr("conn.log", log)
        yield packed.getvalue()


def generate_small_table() -> str:
    rows = (
        f"{i % 7}.5,{i * i},{i % 5},{['tcp', 'udp'][i % 2]},{['benign', 'scan', 'dos'][i % 3]}\n" for i in range(36)
    )
    return "a,b,c,proto,label\n" + "".join(rows)


def generate_tables() -> Iterator[bytes]:
    yield generate_small_table().encode()
    yield from generate_encodings(generate_small_table().encode())
    yield b'@relation r\n@attribute a numeric\n@attribute "b c" {x,y}\n@attribute label {0,1}\n@data\n1,x,0\n?,y,1\n'
    yield b'time;rate;note;label\n02/01/2027 09:00;1.234,5;"a;""b""";0\n02/01/2027 09:01;0x1f;N/A;1\n'
    yield next(generate_log_excerpts("--features", "--format", "csv", header=1))
    yield Path("network-1.labels.csv").read_bytes()
    Path("few.log").write_bytes(next(generate_log_excerpts(header=7)))
    yield Path("few.log").read_bytes()
    yield run_flowwarden("flows", "few.log", "--format", "parquet")
    yield from map(Path.read_bytes, sorted(ROOT.glob("crates/tables/tests/tables/*.parquet")))


def generate_recipes() -> Iterator[bytes]:
    yield from (recipe.encode() for recipe in SMALL_RECIPES)
    yield from (run_flowwarden("recipes", line.split()[0].decode()) for line in run_flowwarden("recipes").splitlines())


def generate_models() -> Iterator[bytes]:
    Path("small.csv").write_text(generate_small_table())
    for recipe in SMALL_RECIPES:
        Path("small.toml").write_text(recipe)
        for task in ["binary", "two-stage"]:
            run_flowwarden("train", "small.csv", "--recipe", "small.toml", "--task", task, "-o", "small.model")
            yield Path("small.model").read_bytes()
    Path("small.toml").write_text(
        SMALL_NETWORK.replace("filters = 2", "filters = 16").replace("units = 3", "units = 24")
    )
    run_flowwarden("train", "small.csv", "--recipe", "small.toml", "--task", "binary", "-o", "small.model")
    accept_any_loss = ["--max-loss", "100", "--allow-class-loss"]
    run_flowwarden("shrink", "small.model", "small.csv", "--methods", "int8", *accept_any_loss, "-o", "int8.model")
    yield Path("int8.model").read_bytes()


def generate_baselines() -> Iterator[bytes]:
    rows = run_flowwarden("flows", "network-1.pcap").splitlines(keepends=True)
    (ROOT / "fuzz/corpus/baselines.log").write_bytes(b"".join(rows[:7] + rows[7 :: len(rows) // 40]))
    for count in [20, 200]:
        Path("few.log").write_bytes(b"".join(rows[:count]))
        run_flowwarden("baseline", "few.log", "-o", "few.baseline")
        yield Path("few.baseline").read_bytes()


def generate_batches() -> Iterator[bytes]:
    header = b'{"run":1,"number":1,"now":9,"ends_timeline":false,"health":null}'
    endpoint = b"\x07\xc0\xa8\x01%c\x17\x00\x02mac:)\x03hub\x09\x03\x70"
    flow = b"\x09\x01%c\x06\x00\x05\x02\x01\x41\x01C\x02Sr\x00\x00"
    for count in [1, 40]:
        flows = (flow % (host % 3) + endpoint % 1 + endpoint % host for host in range(2, 2 + count))
        yield bytes([1, len(header)]) + header + b"".join(flows)
    # Version 2, with a TLS server name and version.
    facts = b"\x02\x00\x03a.b\x02\x03\x07\xff"
    yield bytes([2, len(header)]) + header + flow % 2 + endpoint % 1 + endpoint % 2 + facts


BINARY = Path(sys.argv[1]).resolve()
with tempfile.TemporaryDirectory() as directory:
    os.chdir(directory)
    run_flowwarden("simulate", "-o", ".", "--devices", "5", "--hours", "1", "--attacks", "sweep,guessing,arp-spoofing")
    for generate in [
        generate_packets,
        generate_analyzers,
        generate_logs,
        generate_archives,
        generate_tables,
        generate_recipes,
        generate_models,
        generate_baselines,
        generate_batches,
    ]:
        target = generate.__name__.removeprefix("generate_")
        if target in sys.argv[2:] or not sys.argv[2:]:
            corpus = ROOT / "fuzz/corpus" / target
            corpus.mkdir(parents=True, exist_ok=True)
            for index, seed in enumerate(generate()):
                (corpus / f"seed-{index}").write_bytes(seed)
