"""Writes protocols.pcap, and protocols.json with the values that tshark decodes from it.

The messages come from Scapy, aioquic and OpenSSL, or are written out from a protocol's specification. Nothing is sent.
Usage, in this directory: pip install scapy aioquic; python3 make_protocols.py
"""

import datetime
import hashlib
import json
import ssl
import struct
import subprocess
import tempfile
from collections import defaultdict

from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from scapy.all import BOOTP, DHCP, DNS, DNSQR, DNSRR, IP, TCP, UDP, Ether, raw, wrpcap
from scapy.contrib import modbus, mqtt

CLIENT, SERVER = "192.168.1.20", "203.0.113.7"
SEGMENT_BYTES = 150
packets = []


def add_packet(is_client, transport, payload):
    addresses = IP(src=CLIENT, dst=SERVER) if is_client else IP(src=SERVER, dst=CLIENT)
    packets.append(Ether(src="00:00:5e:00:53:01", dst="00:00:5e:00:53:02") / addresses / transport / payload)
    packets[-1].time = 1_700_000_000 + len(packets) / 1000


def add_udp(client_port, server_port, messages):
    for is_client, payload in messages:
        ports = (client_port, server_port) if is_client else (server_port, client_port)
        add_packet(is_client, UDP(sport=ports[0], dport=ports[1]), raw(payload))


def add_tcp(client_port, server_port, messages):
    sequences = {True: 0, False: 0}
    segments = [(True, "S", b""), (False, "SA", b""), (True, "A", b"")]
    for is_client, message in messages:
        data = raw(message)
        segments += [(is_client, "PA", data[i : i + SEGMENT_BYTES]) for i in range(0, len(data), SEGMENT_BYTES)]
    for is_client, flags, payload in segments:
        ports = (client_port, server_port) if is_client else (server_port, client_port)
        header = TCP(
            sport=ports[0], dport=ports[1], flags=flags, seq=sequences[is_client], ack=sequences[not is_client]
        )
        add_packet(is_client, header, payload)
        sequences[is_client] += len(payload) + ("S" in flags)


def generate_tls_handshake(version, issuer):
    key, start = ec.generate_private_key(ec.SECP256R1()), datetime.datetime(2023, 1, 1, tzinfo=datetime.UTC)
    issuer_name, subject_name = (x509.Name.from_rfc4514_string(f"CN={name}") for name in [issuer, "hub.example"])
    builder = x509.CertificateBuilder(
        issuer_name, subject_name, key.public_key(), 1, start, start + datetime.timedelta(days=90)
    )
    server_context, client_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with tempfile.NamedTemporaryFile() as file:
        pem = serialization.Encoding.PEM
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        file.write(builder.sign(key, hashes.SHA256()).public_bytes(pem))
        file.flush()
        server_context.load_cert_chain(file.name)
    client_context.check_hostname, client_context.verify_mode = False, ssl.CERT_NONE
    client_context.maximum_version = version
    client_context.set_alpn_protocols(["h2", "http/1.1"])
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(to_client, to_server, server_hostname="api.example.org")
    server = server_context.wrap_bio(to_server, to_client, server_side=True)
    for endpoint, output in [(client, to_server), (server, to_client)]:
        try:
            endpoint.do_handshake()
        except ssl.SSLWantReadError:
            data = output.read()
            output.write(data)
            yield endpoint is client, data


def generate_quic_initial(version):
    settings = QuicConfiguration(alpn_protocols=["h3"], server_name="quic.example.org", supported_versions=[version])
    connection = QuicConnection(configuration=settings)
    connection.connect((SERVER, 443), now=0)
    return [(True, datagram) for datagram, _ in connection.datagrams_to_send(now=0)]


def build_s7_job(parameters, data=b""):
    message = struct.pack(">BBHHHH", 0x32, 1, 0, 1, len(parameters), len(data)) + parameters + data
    return struct.pack(">BBH", 3, 0, len(message) + 7) + b"\x02\xf0\x80" + message


def append_dnp3_crc(block):
    crc = 0
    for byte in block:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xA6BC if crc & 1 else 0)
    return block + struct.pack("<H", crc ^ 0xFFFF)


def build_dnp3_request(application):
    data = b"\xc0\xc0" + application
    return append_dnp3_crc(struct.pack("<BBBBHH", 5, 0x64, len(data) + 5, 0xC4, 10, 1)) + append_dnp3_crc(data)


def build_cip_request(request):
    items = struct.pack("<IHHHHHH", 0, 10, 2, 0, 0, 0xB2, len(request)) + request
    return struct.pack("<HHI16x", 0x6F, len(items), 1) + items


def build_bacnet_request(service, parameters):
    return struct.pack(">BBH", 0x81, 0x0A, len(parameters) + 10) + bytes([1, 4, 0, 5, service, service]) + parameters


def add_sessions():
    add_tcp(40001, 443, generate_tls_handshake(ssl.TLSVersion.TLSv1_2, "hub.example"))
    add_tcp(40002, 443, generate_tls_handshake(ssl.TLSVersion.TLSv1_2, "Example CA"))
    add_tcp(40003, 443, generate_tls_handshake(ssl.TLSVersion.TLSv1_3, "hub.example"))
    add_udp(40004, 443, generate_quic_initial(1))
    add_udp(40005, 443, generate_quic_initial(0x6B3343CF))
    question = DNSQR(qname="cam.example.org", qtype="AAAA")
    answer = DNS(id=7, qr=1, qd=question, an=DNSRR(rrname="cam.example.org", type="AAAA", rdata="2001:db8::7"))
    add_udp(40006, 53, [(True, DNS(id=7, qd=question)), (False, answer.compress())])
    messages = [raw(DNS(id=8, qd=question)), raw(DNS(id=8, qr=1, rcode=3, qd=question))]
    add_tcp(40007, 53, [(data is messages[0], struct.pack(">H", len(data)) + data) for data in messages])
    request = (
        b"POST /a HTTP/1.1\r\nAccept: " + b"text/plain, " * 20 + b"\r\nHost: hub.example\r\nUser-Agent: agent/1.0\r\n"
    )
    response = b"HTTP/1.1 404 Not Found\r\nContent-Type: text/plain\r\nContent-Length: 200\r\n\r\n" + b"x" * 200
    add_tcp(40008, 80, [(True, request + b"Content-Length: 2\r\n\r\n{}"), (False, response)] * 2)
    connect = mqtt.MQTT() / mqtt.MQTTConnect(protoname="MQTT", protolevel=4, klive=45, clientId="plug")
    publish = mqtt.MQTT() / mqtt.MQTTPublish(topic="home/power", value="7" * 200)
    add_tcp(40009, 1883, [(True, connect), (False, mqtt.MQTT() / mqtt.MQTTConnack()), (True, raw(publish) * 3)])
    requests = [modbus.ModbusPDU03ReadHoldingRegistersRequest(), modbus.ModbusPDU05WriteSingleCoilRequest()]
    add_tcp(40010, 502, [(True, b"".join(raw(modbus.ModbusADURequest() / request) for request in requests))])
    item = bytes.fromhex("01120a10020001000184000000")
    jobs = [build_s7_job(b"\x04" + item), build_s7_job(b"\x05" + item, b"\0\x04\0\x08\x01")]
    add_tcp(40011, 102, [(True, job) for job in jobs])
    add_tcp(40012, 20000, [(True, build_dnp3_request(b"\x01\x3c\x01\x06")), (True, build_dnp3_request(b"\x0d"))])
    path = bytes.fromhex("03200124013007")
    add_tcp(
        40013, 44818, [(True, build_cip_request(b"\x0e" + path)), (True, build_cip_request(b"\x10" + path + b"\0\0"))]
    )
    read = bytes.fromhex("0c000000011955")
    services = [build_bacnet_request(12, read), build_bacnet_request(15, read + bytes.fromhex("3e21013f"))]
    add_udp(40014, 47808, [(True, service) for service in services])
    discover = DHCP(options=[("message-type", "discover"), ("vendor_class_id", b"udhcp 1.36"), "end"])
    offer = DHCP(options=[("message-type", "offer"), ("router", "192.168.1.1"), ("name_server", "192.168.1.2"), "end"])
    add_udp(68, 67, [(True, BOOTP() / discover), (False, BOOTP(op=2, yiaddr=CLIENT) / offer)])


def compute_ja4(transport, fields):
    """JA4 as its specification defines it, from the lists that tshark decodes."""

    def list_codes(name):
        return [f"{int(code, 0):04x}" for code in fields[f"tls.handshake.{name}"]]

    def compute_hash(text):
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    ciphers, extensions = sorted(list_codes("ciphersuite")), sorted(list_codes("extension.type"))
    version = {"0303": "12", "0304": "13"}[max(list_codes("extensions.supported_version") or list_codes("version"))]
    protocol = fields["tls.handshake.extensions_alpn_str"][0]
    hashed = ",".join(code for code in extensions if code not in ("0000", "0010"))
    prefix = f"{transport}{version}d{len(ciphers):02}{len(extensions):02}{protocol[0]}{protocol[-1]}"
    algorithms = ",".join(list_codes("sig_hash_alg"))
    return "_".join([prefix, compute_hash(",".join(ciphers)), compute_hash(f"{hashed}_{algorithms}")])


# Our columns, and tshark's fields whose first value each has.
FIRST_VALUES = {
    "tls_server_name": "tls.handshake.extensions_server_name",
    "dns_query": "dns.qry.name",
    "dns_query_type": "dns.qry.type",
    "dns_rcode": "dns.flags.rcode",
    "dns_answer": "dns.aaaa",
    "http_method": "http.request.method",
    "http_host": "http.host",
    "http_agent": "http.user_agent",
    "http_status": "http.response.code",
    "http_content_type": "http.content_type",
    "mqtt_keep_alive": "mqtt.kalive",
    "dhcp_vendor_class": "dhcp.option.vendor_class_id",
    "dhcp_router": "dhcp.option.router",
    "dhcp_dns_server": "dhcp.option.domain_name_server",
}
VALUE_COUNTS = {"http_requests": "http.request.method", "mqtt_publishes": "mqtt.topic"}
FUNCTIONS = ["modbus.func_code", "s7comm.param.func", "dnp3.al.func", "cip.sc", "bacapp.confirmed_service"]
HELLO_FIELDS = "type version ciphersuite extension.type extensions.supported_version extensions_alpn_str sig_hash_alg"


def decode_packet(fields, expected):
    for column, name in FIRST_VALUES.items():
        if fields[name]:
            expected.setdefault(column, fields[name][0])
    for column, name in VALUE_COUNTS.items():
        if fields[name]:
            expected[column] = str(int(expected.get(column, 0)) + len(fields[name]))
    for code in (code for name in FUNCTIONS for code in fields[name]):
        expected["ics_functions"] = f"{expected.get('ics_functions', '')},{int(code, 0)}".lstrip(",")
    if "1" in fields["tls.handshake.type"]:
        expected["tls_alpn"] = ",".join(fields["tls.handshake.extensions_alpn_str"])
        expected["tls_fingerprint"] = compute_ja4("q" if fields["udp.port"] else "t", fields)
    if "2" in fields["tls.handshake.type"]:
        versions = fields["tls.handshake.extensions.supported_version"] or fields["tls.handshake.version"]
        expected["tls_version"] = str(int(versions[0], 0))
    if names := fields["x509sat.uTF8String"]:
        expected["tls_issuer"], expected["tls_subject"] = names
        expected["tls_certificate"] = "self-signed" if names[0] == names[1] else "authority"
        start, end = (datetime.date.fromisoformat(time[:10]) for time in fields["x509af.utcTime"])
        expected["tls_validity_days"] = str((end - start).days)


def decode_capture():
    names = {*FIRST_VALUES.values(), *VALUE_COUNTS.values(), *FUNCTIONS, "tcp.port", "udp.port"}
    names |= {"x509sat.uTF8String", "x509af.utcTime", *(f"tls.handshake.{name}" for name in HELLO_FIELDS.split())}
    command = ["tshark", "-n", "-r", "protocols.pcap", "-T", "json", *(f"-e{name}" for name in names)]
    by_client_port = defaultdict(dict)
    for packet in json.loads(subprocess.run(command, check=True, capture_output=True).stdout):
        fields = defaultdict(list, packet["_source"]["layers"])
        ports = [int(port) for port in fields["tcp.port"] + fields["udp.port"]]
        decode_packet(fields, by_client_port[next(port for port in ports if port == 68 or port // 100 == 400)])
    return by_client_port


add_sessions()
wrpcap("protocols.pcap", packets)
with open("protocols.json", "w") as output:
    print(json.dumps(decode_capture(), indent=1), file=output)
