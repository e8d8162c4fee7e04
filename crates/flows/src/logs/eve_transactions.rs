//! The `dns`, `tls`, `http` and `dhcp` objects of Suricata's events.

use compact_str::CompactString;
use flowwarden_common::time::parse_instant;
use serde::Deserialize;
use serde_json::Value;

use super::eve::parse_json;
use super::values::{self, MAX_NAME_BYTES};
use crate::analyzers::logged::{LoggedDhcp, LoggedDns, LoggedHttp, LoggedMessage};
use crate::facts::{TlsFacts, to_fact_text};
use crate::{Addr, Mac};

#[derive(Default, Deserialize)]
#[serde(default)]
struct DnsRecord {
    rrname: CompactString,
    rrtype: CompactString,
    /// Text, for the types that are used.
    rdata: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "UPPERCASE")]
struct GroupedAnswers {
    a: Vec<CompactString>,
    aaaa: Vec<CompactString>,
}

/// Version 1 has one event for each answer, version 2 lists the answers, and version 3 the questions too.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Dns {
    #[serde(rename = "type")]
    message_type: CompactString,
    id: Option<u16>,
    rrname: CompactString,
    rrtype: CompactString,
    rdata: Option<Value>,
    rcode: CompactString,
    queries: Vec<DnsRecord>,
    answers: Vec<DnsRecord>,
    grouped: GroupedAnswers,
}

pub fn parse_dns(json: &str) -> Result<LoggedMessage, String> {
    let dns: Dns = parse_json(json)?;
    let (name, query_type) =
        dns.queries.first().map_or((&dns.rrname, &dns.rrtype), |first| (&first.rrname, &first.rrtype));
    let has_query = matches!(dns.message_type.as_str(), "query" | "request");
    let listed = dns.answers.iter().map(|answer| &answer.rdata).chain(&dns.rdata).filter_map(Value::as_str);
    let grouped = dns.grouped.a.iter().chain(&dns.grouped.aaaa).map(CompactString::as_str);
    Ok(LoggedMessage::Dns(LoggedDns {
        has_query,
        has_response: !has_query,
        id: dns.id.filter(|_| dns.rdata.is_none()),
        name: values::unescape_bytes(name).to_ascii_lowercase(),
        query_type: values::parse_dns_type(query_type),
        response_code: values::parse_dns_response_code(&dns.rcode).unwrap_or(0),
        addresses: listed.chain(grouped).flat_map(str::parse).collect(),
    }))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tls {
    sni: CompactString,
    version: CompactString,
    subject: String,
    issuerdn: String,
    notbefore: CompactString,
    notafter: CompactString,
    ja4: String,
    client_alpns: Vec<CompactString>,
}

pub fn parse_tls(json: &str) -> Result<LoggedMessage, String> {
    let tls: Tls = parse_json(json)?;
    let mut facts = Box::new(TlsFacts {
        server_name: values::parse_host_name(&tls.sni),
        alpn: to_fact_text(tls.client_alpns.join(",").as_bytes(), MAX_NAME_BYTES),
        fingerprint: to_fact_text(tls.ja4.as_bytes(), MAX_NAME_BYTES),
        version: values::parse_tls_version(&tls.version),
        ..TlsFacts::default()
    });
    let validity =
        [&tls.notbefore, &tls.notafter].map(|text| parse_instant(Some(text).filter(|text| !text.is_empty())?));
    values::build_certificate(&tls.subject, &tls.issuerdn, validity).export(&mut facts);
    Ok(LoggedMessage::Tls { facts, certificate_id: CompactString::default() })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Http {
    hostname: CompactString,
    url: String,
    http_method: CompactString,
    http_user_agent: CompactString,
    http_refer: CompactString,
    http_content_type: CompactString,
    authorization: CompactString,
    /// A number, or text if the response is malformed.
    status: Value,
}

pub fn parse_http(json: &str) -> Result<LoggedMessage, String> {
    let http: Http = parse_json(json)?;
    // Without extended logging there is no method.
    let method = if http.http_method.is_empty() { "-" } else { &http.http_method };
    Ok(LoggedMessage::Http(LoggedHttp {
        request_line: format!("{method} {}", http.url).into(),
        host: http.hostname,
        agent: http.http_user_agent,
        referrer: http.http_refer,
        authorization: http.authorization,
        status: http.status.as_u64().and_then(|status| status.try_into().ok()),
        content_type: http.http_content_type,
        contents: [None; 2],
    }))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Dhcp {
    #[serde(rename = "type")]
    message_type: CompactString,
    dhcp_type: CompactString,
    client_mac: CompactString,
    client_ip: CompactString,
    assigned_ip: CompactString,
    hostname: CompactString,
    vendor_class_identifier: CompactString,
}

/// `None` if the client has no Ethernet address.
pub fn parse_dhcp(json: &str) -> Result<Option<LoggedMessage>, String> {
    let dhcp: Dhcp = parse_json(json)?;
    let [assigned, own] = [&dhcp.assigned_ip, &dhcp.client_ip]
        .map(|text| text.parse::<Addr>().ok().filter(|addr| !addr.is_unspecified()));
    Ok(Mac::parse(&dhcp.client_mac).map(|client| {
        LoggedMessage::Dhcp(LoggedDhcp {
            client,
            addr: assigned.filter(|_| dhcp.dhcp_type != "offer").or(own),
            host_name: to_fact_text(dhcp.hostname.as_bytes(), MAX_NAME_BYTES),
            vendor_class: dhcp.vendor_class_identifier,
            request_count: (dhcp.message_type == "request").into(),
            lease_count: assigned.is_some().into(),
        })
    }))
}
