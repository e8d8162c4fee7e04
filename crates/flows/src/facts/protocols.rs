//! The facts of each protocol. `docs/protocols.md` lists the same columns.

use compact_str::CompactString;

use super::Content;
use super::columns::define_fact_group;
use super::value::define_named_enum;
use crate::Addr;

define_named_enum! {
    /// Where the name of an endpoint came from.
    NameSource {
        /// A DNS response resolved the name to the address.
        Dns = "dns",
        /// The client put it in its TLS hello, and can put any name there.
        ServerName = "server-name",
        /// The device gave it in a DHCP request.
        Dhcp = "dhcp",
    }
}

define_fact_group! {
    /// The queries and responses of a DNS, LLMNR or NetBIOS name flow.
    DnsFacts in dns {
        /// The queries.
        "dns_queries" => queries: u32,
        /// The responses.
        "dns_responses" => responses: u32,
        /// The responses that say that the name does not exist.
        "dns_nxdomains" => nxdomains: u32,
        /// The first name that was asked for, in lower case.
        "dns_query" => query: CompactString,
        /// Its record type.
        "dns_query_type" => query_type: Option<u32>,
        /// The response code of the first response.
        "dns_rcode" => response_code: Option<u32>,
        /// The first address in a response.
        "dns_answer" => answer: Option<Addr>,
        /// The registered domain with the most bytes of new subdomains; `.` for names that end in no domain.
        "dns_domain" => domain: CompactString,
        /// The new subdomains of `domain`. A query for an IPv6 address counts separately.
        "dns_subdomains" => subdomains: u32,
        /// Their total length.
        "dns_subdomain_bytes" => subdomain_bytes: u32,
        /// Those of them that were asked for with a type that can return arbitrary data, such as TXT, NULL or CNAME.
        "dns_data_queries" => data_queries: u32,
        /// The responses that resolve a name in `domain` to a public address.
        "dns_resolved" => resolved: u32,
        /// The responses to a query that was sent once and already had an answer with other addresses.
        "dns_conflicts" => conflicts: u32,
        /// The name in the latest such response.
        "dns_conflict_name" => conflict_name: CompactString,
        /// An address of the answer that came first.
        "dns_conflict_first" => conflict_first: Option<Addr>,
        /// An address of the answer that came second.
        "dns_conflict_second" => conflict_second: Option<Addr>,
    }
}

define_named_enum! {
    /// Who issued a certificate, by its own fields. No signature is verified.
    CertificateIssuer {
        /// Its issuer equals its subject.
        SelfSigned = "self-signed",
        /// It names another issuer.
        Authority = "authority",
    }
}

define_fact_group! {
    /// The handshake of TLS or QUIC. TLS 1.3 and QUIC encrypt the certificate.
    TlsFacts in tls {
        /// The server name that the client chose, in lower case. If `fingerprint` is known, empty means that it sent none.
        "tls_server_name" => server_name: CompactString,
        /// The application protocols that the client offered, separated by commas.
        "tls_alpn" => alpn: CompactString,
        /// The JA4 fingerprint of the client's hello, if all of that was captured.
        "tls_fingerprint" => fingerprint: CompactString,
        /// The version that the server chose: 771 is TLS 1.2, and 772 is TLS 1.3.
        "tls_version" => version: Option<u32>,
        /// Who issued the server's certificate.
        "tls_certificate" => certificate: Option<CertificateIssuer>,
        /// The common name of its subject.
        "tls_subject" => subject: CompactString,
        /// The common name of its issuer.
        "tls_issuer" => issuer: CompactString,
        /// The length of its validity period, in days.
        "tls_validity_days" => validity_days: Option<u32>,
    }
}

define_named_enum! {
    /// Syntax of another language in an HTTP request.
    InjectionSyntax {
        /// SQL that alters a query, such as a tautology or a `UNION SELECT`.
        Sql = "sql",
        /// A script element or an event handler.
        Script = "script",
        /// A path that leaves its directory, or names a system file.
        Traversal = "traversal",
        /// A shell command after a separator.
        Shell = "shell",
        /// Server-side code or a template expression.
        Code = "code",
    }
}

define_fact_group! {
    /// The requests and responses of HTTP/1. Text is that of the first request and the first response.
    HttpFacts in http {
        /// The requests.
        "http_requests" => requests: u32,
        /// The method.
        "http_method" => method: CompactString,
        /// The `Host` header, in lower case and without a port.
        "http_host" => host: CompactString,
        /// The shape of the path: `a` for a word, `9` for a number and `x` for any other segment, then the file
        /// extension and the number of query parameters, as in `/a/9/x.php?2`.
        "http_path" => path_shape: CompactString,
        /// The `User-Agent` header.
        "http_agent" => agent: CompactString,
        /// The number of request headers, if all were captured.
        "http_headers" => header_count: Option<u32>,
        /// The status code.
        "http_status" => status: Option<u32>,
        /// The media type of the response.
        "http_content_type" => content_type: CompactString,
        /// The most notable content of a request body.
        "http_request_content" => request_content: Option<Content>,
        /// The most notable content of a response body.
        "http_response_content" => response_content: Option<Content>,
        /// The responses with a status of 400 or above.
        "http_errors" => errors: u32,
        /// The requests for a new path.
        "http_new_paths" => new_paths: u32,
        /// Those of them that were answered with 400, 403, 404, 405 or 501.
        "http_missing_paths" => missing_paths: u32,
        /// The requests that contain an [`InjectionSyntax`].
        "http_injections" => injections: u32,
        /// The syntax in the latest of them.
        "http_injection_syntax" => injection_syntax: Option<InjectionSyntax>,
    }
}

define_named_enum! {
    /// A protocol whose login results are visible.
    #[expect(missing_docs, reason = "the variants are the protocols' names")]
    LoginProtocol {
        Ftp = "ftp",
        Telnet = "telnet",
        Http = "http",
        Rtsp = "rtsp",
        Mqtt = "mqtt",
        Redis = "redis",
        Smb = "smb",
        Ssh = "ssh",
    }
}

define_fact_group! {
    /// The login attempts of a flow.
    LoginFacts in login {
        /// The protocol.
        "login_protocol" => protocol: Option<LoginProtocol>,
        /// The attempts that were accepted.
        "login_successes" => successes: u32,
        /// The attempts that were refused. A challenge to a request without credentials is not one.
        "login_failures" => failures: u32,
        /// The refused attempts with new credentials.
        "login_guesses" => guesses: u32,
        /// The refused attempts with credentials that were tried before. A challenge-response login is neither.
        "login_repeats" => repeats: u32,
        /// The web forms that were submitted with a new password. Their result is not visible.
        "login_forms" => forms: u32,
    }
}

define_fact_group! {
    /// The transfers that an FTP control connection asked for.
    FtpFacts in ftp {
        /// The files stored.
        "ftp_uploads" => uploads: u32,
        /// The files retrieved.
        "ftp_downloads" => downloads: u32,
        /// The extension of the latest file stored, in lower case.
        "ftp_upload_extension" => upload_extension: CompactString,
    }
}

define_fact_group! {
    /// What an MQTT client sent.
    MqttFacts in mqtt {
        /// The CONNECT packets.
        "mqtt_connects" => connects: u32,
        /// The keep-alive interval of the first, in seconds.
        "mqtt_keep_alive" => keep_alive: Option<u32>,
        /// The PUBLISH packets.
        "mqtt_publishes" => publishes: u32,
        /// Their total size.
        "mqtt_publish_bytes" => publish_bytes: u32,
        /// The topic filters subscribed to.
        "mqtt_subscriptions" => subscriptions: u32,
        /// Those of them that match every topic, or the broker's `$SYS` tree.
        "mqtt_wildcards" => wildcards: u32,
        /// 1 if it sent a packet that the specification forbids, after which packet boundaries are in doubt.
        "mqtt_violations" => violations: u32,
        /// 1 if the first bytes of that packet are new.
        "mqtt_new_violations" => new_violations: u32,
    }
}

define_named_enum! {
    /// A protocol of industrial or building control.
    #[expect(missing_docs, reason = "the variants are the protocols' names")]
    IndustrialProtocol {
        Modbus = "modbus",
        S7 = "s7",
        Dnp3 = "dnp3",
        EthernetIp = "enip",
        Bacnet = "bacnet",
    }
}

define_fact_group! {
    /// The requests of a client to a controller.
    IndustrialFacts in industrial {
        /// The protocol.
        "ics_protocol" => protocol: Option<IndustrialProtocol>,
        /// The function or service codes, in ascending order and separated by commas.
        "ics_functions" => functions: CompactString,
        /// The requests.
        "ics_requests" => requests: u32,
        /// The requests that write a value or a program, or operate an output.
        "ics_writes" => writes: u32,
        /// The requests that stop, restart or silence the controller.
        "ics_controls" => controls: u32,
        /// The responses that report an error.
        "ics_errors" => errors: u32,
        /// The requests with a new combination of unit, function and address.
        "ics_new_targets" => new_targets: u32,
        /// Those of them that were answered with an error.
        "ics_invalid_targets" => invalid_targets: u32,
    }
}

define_fact_group! {
    /// The messages of a mining protocol: Stratum in its Bitcoin, Monero and Ethereum forms, or getwork.
    StratumFacts in stratum {
        /// The first method that the client called.
        "stratum_method" => method: CompactString,
        /// The client's calls.
        "stratum_requests" => requests: u32,
        /// The messages of the server that hand out work.
        "stratum_jobs" => jobs: u32,
    }
}

define_fact_group! {
    /// The payloads of ICMP echo messages.
    EchoFacts in echo {
        /// The requests.
        "echo_requests" => requests: u32,
        /// The replies.
        "echo_replies" => replies: u32,
        /// The number of different payload sizes, up to 16.
        "echo_sizes" => sizes: u32,
        /// The largest payload.
        "echo_max_bytes" => max_bytes: u32,
        /// The messages whose payload differs from the sender's previous one in more than a timestamp could.
        "echo_changes" => changes: u32,
        /// Those of them whose payload is text.
        "echo_text_changes" => text_changes: u32,
        /// The replies whose payload is not that of their request.
        "echo_mismatches" => mismatches: u32,
    }
}

define_fact_group! {
    /// The messages of a DHCP flow. All clients without an address share one flow.
    DhcpFacts in dhcp {
        /// The messages of clients.
        "dhcp_requests" => requests: u32,
        /// The offers and acknowledgements that assign an address.
        "dhcp_leases" => leases: u32,
        /// The new client hardware addresses.
        "dhcp_clients" => clients: u32,
        /// Those of them that look generated: not the frame's source, not assigned by a vendor, or asking for no options.
        "dhcp_generated_clients" => generated_clients: u32,
        /// The latest vendor class of a client.
        "dhcp_vendor_class" => vendor_class: CompactString,
        /// The router in the latest lease.
        "dhcp_router" => router: Option<Addr>,
        /// The lowest DNS server address in the latest lease.
        "dhcp_dns_server" => dns_server: Option<Addr>,
        /// In a `dhcp-conflict` record, the router that the established server assigns.
        "dhcp_other_router" => other_router: Option<Addr>,
        /// In a `dhcp-conflict` record, the DNS server that the established server assigns.
        "dhcp_other_dns_server" => other_dns_server: Option<Addr>,
    }
}

define_fact_group! {
    /// The evidence of an `arp-conflict` or `arp-sweep` record.
    ArpFacts in arp {
        /// Another address that the claimant also claims.
        "arp_other_addr" => other_addr: Option<Addr>,
        /// The claimant's replies for the address that no request asked for.
        "arp_unsolicited_replies" => unsolicited_replies: Option<u32>,
        /// The different addresses that a sweep has asked for.
        "arp_targets" => targets: Option<u32>,
        /// Its requests.
        "arp_requests" => requests: Option<u32>,
    }
}

define_fact_group! {
    /// What the first messages of an mDNS or SSDP flow announce or look for.
    DiscoveryFacts in discovery {
        /// The service types, separated by commas.
        "discovery_services" => services: CompactString,
        /// The host name that mDNS announces.
        "discovery_host" => host: CompactString,
        /// The model in an mDNS TXT record, or the `Server` header of SSDP.
        "discovery_product" => product: CompactString,
    }
}
