//! The rows of Zeek's protocol logs, whose type is recognized by their columns.

use compact_str::{CompactString, format_compact};
use flowwarden_common::dates::DateParser;

use super::fields::{FieldRow, define_fields};
use super::values::{self, parse_time};
use super::{LogRecord, Transaction};
use crate::analyzers::logged::{LoggedDhcp, LoggedDns, LoggedFtp, LoggedHttp, LoggedMessage, LoggedModbus, LoggedMqtt};
use crate::facts::{Content, TlsFacts, to_fact_text};
use crate::{Addr, Mac, SkipReason};

define_fields! {
    Time = "ts",
    Uid = "uid" | "uids",
    OrigAddr = "id.orig_h" | "id_orig_h",
    OrigPort = "id.orig_p" | "id_orig_p",
    RespAddr = "id.resp_h" | "id_resp_h",
    RespPort = "id.resp_p" | "id_resp_p",
    ConnColumn = "conn_state" | "history" | "orig_pkts",
    // Columns of the SIP log, and of the detailed Modbus logs of ICSNPP.
    ForeignColumn = "call_id" | "request_path" | "is_orig" | "address" | "network_direction",
    TransactionId = "trans_id",
    Query = "query",
    QueryType = "qtype",
    QueryTypeName = "qtype_name",
    ResponseCode = "rcode",
    ResponseCodeName = "rcode_name",
    Answers = "answers",
    Version = "version",
    ServerName = "server_name",
    Established = "established",
    NextProtocol = "next_protocol",
    Fingerprint = "ja4",
    CertificateChain = "cert_chain_fps" | "cert_chain_fuids",
    CertificateId = "fingerprint" | "id",
    Subject = "subject",
    Issuer = "issuer" | "certificate.issuer" | "certificate_issuer",
    CertificateSubject = "certificate.subject" | "certificate_subject",
    ValidFrom = "certificate.not_valid_before" | "certificate_not_valid_before",
    ValidUntil = "certificate.not_valid_after" | "certificate_not_valid_after",
    Method = "method",
    Host = "host",
    Uri = "uri",
    Referrer = "referrer",
    Agent = "user_agent",
    RequestLength = "request_body_len",
    Status = "status_code",
    User = "username" | "user",
    Password = "password",
    RequestTypes = "orig_mime_types",
    ResponseTypes = "resp_mime_types",
    ClientMac = "mac",
    HostName = "host_name",
    ClientAddr = "client_addr",
    AssignedAddr = "assigned_addr",
    MessageTypes = "msg_types",
    VendorClass = "client_software",
    AuthSuccess = "auth_success",
    AuthAttempts = "auth_attempts",
    Command = "command",
    Argument = "arg",
    ReplyCode = "reply_code",
    ProtocolName = "proto_name",
    ConnectStatus = "connect_status",
    FromClient = "from_client",
    Topic = "topic" | "topics",
    PayloadLength = "payload_len",
    Action = "action",
    Function = "func",
    Unit = "unit",
    PduType = "pdu_type",
    Exception = "exception",
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogType {
    Dns,
    Ssl,
    X509,
    Http,
    Dhcp,
    Ssh,
    Ftp,
    MqttConnect,
    MqttPublish,
    MqttSubscribe,
    Modbus,
    Conn,
    Other,
}

/// The names of the Zeek logs that are joined to a conn log.
pub const PROTOCOL_LOG_NAMES: [&str; 11] =
    ["dns", "ssl", "x509", "http", "dhcp", "ssh", "ftp", "mqtt_connect", "mqtt_publish", "mqtt_subscribe", "modbus"];

/// Zeek's names of the Modbus function codes.
const MODBUS_FUNCTIONS: [(&str, u8); 20] = [
    ("READ_COILS", 1),
    ("READ_DISCRETE_INPUTS", 2),
    ("READ_HOLDING_REGISTERS", 3),
    ("READ_INPUT_REGISTERS", 4),
    ("WRITE_SINGLE_COIL", 5),
    ("WRITE_SINGLE_REGISTER", 6),
    ("READ_EXCEPTION_STATUS", 7),
    ("DIAGNOSTICS", 8),
    ("GET_COMM_EVENT_COUNTER", 11),
    ("GET_COMM_EVENT_LOG", 12),
    ("WRITE_MULTIPLE_COILS", 15),
    ("WRITE_MULTIPLE_REGISTERS", 16),
    ("REPORT_SLAVE_ID", 17),
    ("READ_FILE_RECORD", 20),
    ("WRITE_FILE_RECORD", 21),
    ("MASK_WRITE_REGISTER", 22),
    ("READ_WRITE_MULTIPLE_REGISTERS", 23),
    ("READ_FIFO_QUEUE", 24),
    ("ENCAP_INTERFACE_TRANSPORT", 43),
    ("PROGRAM_UNITY", 90),
];

impl LogType {
    /// The type of the log with this `_path`.
    pub fn from_path(path: &str) -> Self {
        use LogType::*;
        let types = [Dns, Ssl, X509, Http, Dhcp, Ssh, Ftp, MqttConnect, MqttPublish, MqttSubscribe, Modbus];
        match PROTOCOL_LOG_NAMES.iter().position(|name| *name == path) {
            Some(index) => types[index],
            None if path == "conn" => Conn,
            None => Other,
        }
    }

    /// The type of the log that has the fields of `row`.
    pub fn classify(row: &FieldRow) -> Self {
        use Field::*;
        let has = |field| row.has_field(field);
        match () {
            _ if has(ConnColumn) => Self::Conn,
            _ if has(ForeignColumn) || !has(Time) => Self::Other,
            _ if has(CertificateSubject) && has(CertificateId) => Self::X509,
            _ if has(MessageTypes) || (has(ClientMac) && has(AssignedAddr)) => Self::Dhcp,
            _ if !has(Uid) => Self::Other,
            _ if has(TransactionId) || has(Query) => Self::Dns,
            _ if has(Established) || has(ServerName) => Self::Ssl,
            _ if has(RequestLength) || (has(Method) && has(Uri)) => Self::Http,
            _ if has(AuthAttempts) || has(AuthSuccess) => Self::Ssh,
            _ if has(Command) && has(ReplyCode) => Self::Ftp,
            _ if has(ProtocolName) || has(ConnectStatus) => Self::MqttConnect,
            _ if has(Topic) && has(PayloadLength) => Self::MqttPublish,
            _ if has(Topic) && has(Action) => Self::MqttSubscribe,
            _ if has(Function) => Self::Modbus,
            _ => Self::Other,
        }
    }
}

/// The value of the key `_path` in a JSON row.
pub fn find_path(json: &str) -> Option<&str> {
    const KEY: &str = "\"_path\"";
    json.match_indices(KEY).find_map(|(offset, _)| {
        let value = json[offset + KEY.len()..].trim_ascii_start().strip_prefix(':')?;
        Some(value.trim_ascii_start().strip_prefix('"')?.split_once('"')?.0)
    })
}

pub fn parse_row(log_type: LogType, row: &FieldRow, date_parser: &mut DateParser) -> Result<LogRecord, String> {
    let message = match log_type {
        LogType::Conn | LogType::Other => return Ok(LogRecord::Skipped(SkipReason::ZeekRow("other".into()))),
        LogType::Dns => parse_dns(row),
        LogType::Ssl => parse_ssl(row),
        LogType::X509 => parse_x509(row, date_parser),
        LogType::Http => parse_http(row),
        LogType::Dhcp => match parse_dhcp(row) {
            Some(message) => message,
            None => return Ok(LogRecord::Skipped(SkipReason::ZeekRow("dhcp".into()))),
        },
        LogType::Ssh => parse_ssh(row),
        LogType::Ftp => parse_ftp(row),
        LogType::MqttConnect | LogType::MqttPublish | LogType::MqttSubscribe => parse_mqtt(log_type, row),
        LogType::Modbus => parse_modbus(row),
    };
    Ok(LogRecord::Transaction(Transaction {
        time: row.convert((Field::Time, "ts"), |text| parse_time(text, date_parser))?,
        uid: row.get_items(Field::Uid).next().unwrap_or_default().into(),
        addrs: [Field::OrigAddr, Field::RespAddr].map(|field| row.parse(field).unwrap_or_default()),
        ports: [Field::OrigPort, Field::RespPort].map(|field| row.parse(field).unwrap_or(0)),
        message,
    }))
}

fn parse_dns(row: &FieldRow) -> LoggedMessage {
    let query_type = row.get(Field::QueryType).or_else(|| row.get(Field::QueryTypeName));
    let response_code = row.get(Field::ResponseCode).or_else(|| row.get(Field::ResponseCodeName));
    let id = row.parse(Field::TransactionId);
    let is_address = |answer: &&str| answer.ends_with(|c: char| c.is_ascii_hexdigit() || c == ':');
    LoggedMessage::Dns(LoggedDns {
        // Zeek takes the type from the query, so a row without one is a response that it could not match.
        has_query: query_type.is_some() || id.is_none(),
        has_response: response_code.is_some() || row.get_items(Field::Answers).next().is_some(),
        id,
        name: values::unescape_bytes(&row.get_text(Field::Query)).to_ascii_lowercase(),
        query_type: query_type.and_then(|text| values::parse_dns_type(&text)),
        response_code: response_code.and_then(|text| values::parse_dns_response_code(&text)).unwrap_or(0),
        addresses: row.get_items(Field::Answers).filter(is_address).flat_map(str::parse).collect(),
    })
}

fn parse_ssl(row: &FieldRow) -> LoggedMessage {
    let read_fact = |field| to_fact_text(row.get_text(field).as_bytes(), values::MAX_NAME_BYTES);
    let mut facts = Box::new(TlsFacts {
        server_name: values::parse_host_name(&row.get_text(Field::ServerName)),
        alpn: read_fact(Field::NextProtocol),
        fingerprint: read_fact(Field::Fingerprint),
        version: values::parse_tls_version(&row.get_text(Field::Version)),
        ..TlsFacts::default()
    });
    values::build_certificate(&row.get_text(Field::Subject), &row.get_text(Field::Issuer), [None; 2])
        .export(&mut facts);
    LoggedMessage::Tls {
        facts,
        certificate_id: read_id(row.get_items(Field::CertificateChain).next().unwrap_or_default()),
    }
}

fn read_id(text: &str) -> CompactString {
    to_fact_text(text.as_bytes(), values::MAX_NAME_BYTES)
}

fn parse_x509(row: &FieldRow, date_parser: &mut DateParser) -> LoggedMessage {
    let validity = [Field::ValidFrom, Field::ValidUntil].map(|field| parse_time(&row.get(field)?, date_parser).ok());
    let (subject, issuer) = (row.get_text(Field::CertificateSubject), row.get_text(Field::Issuer));
    let certificate = values::build_certificate(&subject, &issuer, validity);
    LoggedMessage::Certificate { id: read_id(&row.get_text(Field::CertificateId)), certificate }
}

fn parse_http(row: &FieldRow) -> LoggedMessage {
    let target = row.get_text(Field::Uri);
    let authorization = match (row.get(Field::User), row.get(Field::Password)) {
        (Some(user), Some(password)) => format_compact!("Basic {user}:{password}"),
        // Zeek hides passwords by default, so attempts can no more be compared than those of a digest login.
        (Some(_), None) => "Digest ".into(),
        (None, _) => CompactString::default(),
    };
    LoggedMessage::Http(LoggedHttp {
        request_line: [row.get_text(Field::Method).as_bytes(), b" ", &values::unescape_bytes(&target)].concat(),
        host: row.get_text(Field::Host).into(),
        agent: row.get_text(Field::Agent).into(),
        referrer: row.get_text(Field::Referrer).into(),
        authorization,
        status: row.parse(Field::Status),
        content_type: row.get_items(Field::ResponseTypes).next().unwrap_or_default().into(),
        contents: [Field::RequestTypes, Field::ResponseTypes]
            .map(|field| row.get_items(field).map(classify_media_type).max()),
    })
}

/// The content that Zeek has identified by its first bytes as `media_type`.
fn classify_media_type(media_type: &str) -> Content {
    match media_type.split_once('/').unwrap_or_default() {
        (_, "x-dosexec" | "x-executable" | "x-sharedlib" | "x-shellscript") => Content::Executable,
        (_, "zip" | "x-gzip" | "x-7z-compressed" | "x-rar" | "x-bzip2" | "x-xz" | "x-tar" | "pdf" | "msword") => {
            Content::Archive
        }
        (_, subtype) if subtype.starts_with("vnd.openxmlformats") => Content::Archive,
        ("text", _) | (_, "json" | "xml" | "javascript" | "soap+xml") => Content::Text,
        _ => Content::Binary,
    }
}

/// `None` if the client has no Ethernet address.
fn parse_dhcp(row: &FieldRow) -> Option<LoggedMessage> {
    let count_types = |types: &[&str]| row.get_items(Field::MessageTypes).filter(|item| types.contains(item)).count();
    let [assigned, own] = [Field::AssignedAddr, Field::ClientAddr].map(|field| row.parse::<Addr>(field));
    Some(LoggedMessage::Dhcp(LoggedDhcp {
        client: Mac::parse(&row.get(Field::ClientMac)?)?,
        addr: assigned.or(own),
        host_name: to_fact_text(&values::unescape_bytes(&row.get_text(Field::HostName)), values::MAX_NAME_BYTES),
        vendor_class: row.get_text(Field::VendorClass).into(),
        request_count: count_types(&["DISCOVER", "REQUEST", "DECLINE", "RELEASE", "INFORM"]),
        lease_count: if assigned.is_some() { count_types(&["OFFER", "ACK"]) } else { 0 },
    }))
}

fn parse_ssh(row: &FieldRow) -> LoggedMessage {
    let attempt_count: u32 = row.parse(Field::AuthAttempts).unwrap_or(0);
    match row.get_bool(Field::AuthSuccess) {
        Some(true) => LoggedMessage::Ssh { failure_count: attempt_count.saturating_sub(1), is_accepted: true },
        Some(false) => LoggedMessage::Ssh { failure_count: attempt_count.max(1), is_accepted: false },
        None => LoggedMessage::Ssh { failure_count: 0, is_accepted: false },
    }
}

fn parse_ftp(row: &FieldRow) -> LoggedMessage {
    LoggedMessage::Ftp(LoggedFtp {
        user: row.get_text(Field::User).into(),
        command: row.get_text(Field::Command).into(),
        argument: row.get(Field::Argument).filter(|argument| argument != "<hidden>").map(Into::into),
        reply_code: row.parse(Field::ReplyCode),
    })
}

fn parse_mqtt(log_type: LogType, row: &FieldRow) -> LoggedMessage {
    const TOPIC_LENGTH_BYTES: usize = 2;
    LoggedMessage::Mqtt(match log_type {
        LogType::MqttConnect => {
            let status = row.get_text(Field::ConnectStatus).to_ascii_lowercase();
            let is_refused = status.contains("password") || status.contains("not authorized");
            LoggedMqtt::Connect { is_accepted: (is_refused || status.contains("accepted")).then_some(!is_refused) }
        }
        LogType::MqttPublish if row.get_bool(Field::FromClient) != Some(false) => {
            let payload_size = row.parse::<u32>(Field::PayloadLength).unwrap_or(0) as usize;
            LoggedMqtt::Publish {
                size: payload_size.saturating_add(TOPIC_LENGTH_BYTES + row.get_text(Field::Topic).len()),
            }
        }
        LogType::MqttSubscribe if !row.get_text(Field::Action).ends_with("UNSUBSCRIBE") => {
            LoggedMqtt::Subscribe { filters: row.get_items(Field::Topic).map(Into::into).collect() }
        }
        _ => LoggedMqtt::Other,
    })
}

fn parse_modbus(row: &FieldRow) -> LoggedMessage {
    const FUNCTION_MASK: u8 = 0x7f;
    let text = row.get_text(Field::Function);
    let name = text.strip_suffix("_EXCEPTION").unwrap_or(&text);
    let named = MODBUS_FUNCTIONS.iter().find(|(known, _)| *known == name).map(|(_, code)| *code);
    let code = named.or_else(|| name.strip_prefix("unknown-")?.parse().ok()).unwrap_or(0);
    let is_error = name.len() < text.len() || code > FUNCTION_MASK || row.get(Field::Exception).is_some();
    // Before Zeek 6.1, one row stands for a request and its response.
    let pdu_type = row.get_text(Field::PduType);
    LoggedMessage::Modbus(LoggedModbus {
        unit: row.parse(Field::Unit).unwrap_or(0),
        function: code & FUNCTION_MASK,
        has_request: pdu_type != "RESP",
        is_error: (pdu_type != "REQ").then_some(is_error),
    })
}
