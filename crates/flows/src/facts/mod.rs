//! What the protocol analyzers found in a flow's payloads.
//!
//! [`Facts`] has one optional group for each protocol, and a [`crate::Flow`] has an accessor for each group. Counts run
//! from the start of the flow. Empty text is missing. No fact holds a password, a cookie, a token or a query value.
//!
//! A value is *new* if the same client has not sent it to the same server in the past hour, in any flow. Counts of new
//! values can therefore be added over flows.

mod columns;
mod dialogue;
mod protocols;
mod value;

use serde::{Deserialize, Serialize};

pub use self::columns::{FactColumn, FactGroup, FactIndex, FactsBuilder};
pub use self::dialogue::{Content, Dialogue, Message, Messages, Side};
pub use self::protocols::{
    ArpFacts, CertificateIssuer, DhcpFacts, DiscoveryFacts, DnsFacts, EchoFacts, FtpFacts, HttpFacts, IndustrialFacts,
    IndustrialProtocol, InjectionSyntax, LoginFacts, LoginProtocol, MqttFacts, NameSource, StratumFacts, TlsFacts,
};
pub use self::value::{FactType, FactValue, MAX_FACT_TEXT_BYTES};
pub(crate) use self::value::{add_to_list, to_fact_text};

/// The facts of one flow. A group is `None` if the flow does not use that protocol, or the input cannot show it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "each group's type documents it")]
pub struct Facts {
    pub dialogue: Option<Dialogue>,
    pub dns: Option<Box<DnsFacts>>,
    pub tls: Option<Box<TlsFacts>>,
    pub http: Option<Box<HttpFacts>>,
    pub login: Option<Box<LoginFacts>>,
    pub ftp: Option<Box<FtpFacts>>,
    pub mqtt: Option<Box<MqttFacts>>,
    pub industrial: Option<Box<IndustrialFacts>>,
    pub stratum: Option<Box<StratumFacts>>,
    pub echo: Option<Box<EchoFacts>>,
    pub dhcp: Option<Box<DhcpFacts>>,
    pub arp: Option<Box<ArpFacts>>,
    pub discovery: Option<Box<DiscoveryFacts>>,
}

/// Every group, in the order of a log's columns.
pub const FACT_GROUPS: &[FactGroup] = &[
    Dialogue::GROUP,
    DnsFacts::GROUP,
    TlsFacts::GROUP,
    HttpFacts::GROUP,
    LoginFacts::GROUP,
    FtpFacts::GROUP,
    MqttFacts::GROUP,
    IndustrialFacts::GROUP,
    StratumFacts::GROUP,
    EchoFacts::GROUP,
    DhcpFacts::GROUP,
    ArpFacts::GROUP,
    DiscoveryFacts::GROUP,
];
