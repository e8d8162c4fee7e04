//! Transactions that another sensor has logged. They pass through the same analyzers as packets, to the same facts.

use compact_str::CompactString;
use flowwarden_common::time::Micros;
use smallvec::SmallVec;

use super::dhcp::DhcpAnalyzer;
use super::dns::DnsAnalyzer;
use super::ftp::FtpAnalyzer;
use super::http::HttpAnalyzer;
use super::login::{Credentials, LoginTracker};
use super::modbus::ModbusAnalyzer;
use super::mqtt::MqttAnalyzer;
use super::tls::TlsAnalyzer;
use super::{Analyzer, Context, SharedTables};
use crate::facts::{CertificateIssuer, Content, LoginProtocol, TlsFacts};
use crate::{Addr, Flow, Mac};

/// The number of a row's SSH attempts that are counted. A server ends the connection long before.
const MAX_SSH_ATTEMPTS: u32 = 1000;

/// A row of one of Zeek's protocol logs, or an event of Suricata's.
pub struct Transaction {
    pub(crate) time: Micros,
    /// The identifier of its flow.
    pub(crate) uid: CompactString,
    /// The originator and the responder.
    pub(crate) addrs: [Addr; 2],
    pub(crate) ports: [u16; 2],
    pub(crate) message: LoggedMessage,
}

pub(crate) enum LoggedMessage {
    Dns(LoggedDns),
    Tls { facts: Box<TlsFacts>, certificate_id: CompactString },
    Certificate { id: CompactString, certificate: Certificate },
    Http(LoggedHttp),
    Dhcp(LoggedDhcp),
    Ssh { failure_count: u32, is_accepted: bool },
    Ftp(LoggedFtp),
    Mqtt(LoggedMqtt),
    Modbus(LoggedModbus),
}

/// A query, a response, or both.
pub(crate) struct LoggedDns {
    pub has_query: bool,
    pub has_response: bool,
    /// `None` if responses cannot be matched to queries.
    pub id: Option<u16>,
    /// In lower case.
    pub name: Vec<u8>,
    pub query_type: Option<u16>,
    pub response_code: u8,
    pub addresses: SmallVec<[Addr; 2]>,
}

#[derive(Clone, Default)]
pub(crate) struct Certificate {
    pub issuer_type: Option<CertificateIssuer>,
    pub subject: CompactString,
    pub issuer: CompactString,
    pub validity_days: Option<u32>,
}

/// A request and its response. Empty text is missing.
#[derive(Default)]
pub(crate) struct LoggedHttp {
    /// The method and the target, separated by a space.
    pub request_line: Vec<u8>,
    pub host: CompactString,
    pub agent: CompactString,
    pub referrer: CompactString,
    /// The `Authorization` header, as far as the log shows it.
    pub authorization: CompactString,
    pub status: Option<u16>,
    pub content_type: CompactString,
    /// The content of the request's body and of the response's.
    pub contents: [Option<Content>; 2],
}

pub(crate) struct LoggedDhcp {
    pub client: Mac,
    /// The address that the client has or is given.
    pub addr: Option<Addr>,
    pub host_name: CompactString,
    pub vendor_class: CompactString,
    pub request_count: usize,
    pub lease_count: usize,
}

pub(crate) struct LoggedFtp {
    pub user: CompactString,
    pub command: CompactString,
    /// `None` if the log hides it.
    pub argument: Option<CompactString>,
    pub reply_code: Option<u16>,
}

pub(crate) enum LoggedMqtt {
    /// With the broker's answer, if it was about the credentials.
    Connect {
        is_accepted: Option<bool>,
    },
    /// A message of the client, with its topic and payload.
    Publish {
        size: usize,
    },
    Subscribe {
        filters: Vec<CompactString>,
    },
    /// A message of the broker, or the end of a subscription.
    Other,
}

pub(crate) struct LoggedModbus {
    pub unit: u8,
    pub function: u8,
    pub has_request: bool,
    /// Whether the response is an exception, if there is one.
    pub is_error: Option<bool>,
}

impl Transaction {
    /// The name of Zeek's log of such transactions, without any suffix.
    pub(crate) fn get_log_name(&self) -> &'static str {
        match self.message {
            LoggedMessage::Dns(_) => "dns",
            LoggedMessage::Tls { .. } => "ssl",
            LoggedMessage::Certificate { .. } => "x509",
            LoggedMessage::Http(_) => "http",
            LoggedMessage::Dhcp(_) => "dhcp",
            LoggedMessage::Ssh { .. } => "ssh",
            LoggedMessage::Ftp(_) => "ftp",
            LoggedMessage::Mqtt(_) => "mqtt",
            LoggedMessage::Modbus(_) => "modbus",
        }
    }
}

impl Certificate {
    pub fn export(self, facts: &mut TlsFacts) {
        (facts.certificate, facts.validity_days) = (self.issuer_type, self.validity_days);
        (facts.subject, facts.issuer) = (self.subject, self.issuer);
    }
}

/// The analyzers of one flow's transactions.
#[derive(Default)]
pub(crate) struct LoggedFlow {
    dns: Option<Box<DnsAnalyzer>>,
    tls: Option<Box<TlsFacts>>,
    http: Option<Box<HttpAnalyzer>>,
    dhcp: Option<Box<DhcpAnalyzer>>,
    ssh: Option<Box<LoginTracker>>,
    ftp: Option<Box<FtpAnalyzer>>,
    mqtt: Option<Box<MqttAnalyzer>>,
    modbus: Option<Box<ModbusAnalyzer>>,
    /// Identifies the server's certificate in another log.
    pub certificate_id: CompactString,
}

impl LoggedFlow {
    pub fn add_transaction(&mut self, transaction: Transaction, tables: &mut SharedTables) {
        let Transaction { time, addrs, ports, message, .. } = transaction;
        let context = &mut Context { tables, time, addrs, orig_mac: None, sender_mac: None, icmp_header: (0, 0) };
        match message {
            LoggedMessage::Dns(dns) => {
                self.dns.get_or_insert_with(|| Box::new(DnsAnalyzer::for_log(ports))).add_logged(&dns, context)
            }
            LoggedMessage::Tls { facts, certificate_id } => {
                (self.tls, self.certificate_id) = (Some(facts), certificate_id)
            }
            LoggedMessage::Certificate { .. } => {}
            LoggedMessage::Http(http) => self.http.get_or_insert_default().add_logged(&http, context),
            LoggedMessage::Dhcp(dhcp) => self.dhcp.get_or_insert_default().add_logged(&dhcp, context),
            LoggedMessage::Ssh { failure_count, is_accepted } => {
                let login = self.ssh.get_or_insert_default();
                let failures = (0..failure_count.min(MAX_SSH_ATTEMPTS)).map(|_| false);
                for is_accepted in failures.chain(is_accepted.then_some(true)) {
                    login.start_attempt(Credentials::Opaque);
                    login.end_attempt(is_accepted, context);
                }
            }
            LoggedMessage::Ftp(ftp) => self.ftp.get_or_insert_default().add_logged(&ftp, context),
            LoggedMessage::Mqtt(mqtt) => self.mqtt.get_or_insert_default().add_logged(&mqtt, context),
            LoggedMessage::Modbus(modbus) => self.modbus.get_or_insert_default().add_logged(&modbus, context),
        }
    }

    /// Writes the facts into `flow`. `certificate` is the one that `certificate_id` names.
    pub fn export(self, certificate: Option<Certificate>, flow: &mut Flow) {
        fn export_one(analyzer: Option<Box<impl Analyzer>>, flow: &mut Flow) {
            if let Some(analyzer) = analyzer {
                analyzer.export(flow);
            }
        }
        if let Some(mut facts) = self.tls {
            if let Some(certificate) = certificate {
                certificate.export(&mut facts);
            }
            TlsAnalyzer::from_logged(*facts).export(flow);
        }
        if let Some(login) = self.ssh {
            login.export(LoginProtocol::Ssh, flow);
        }
        export_one(self.dns, flow);
        export_one(self.http, flow);
        export_one(self.dhcp, flow);
        export_one(self.ftp, flow);
        export_one(self.mqtt, flow);
        export_one(self.modbus, flow);
    }
}
