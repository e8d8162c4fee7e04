//! The names of the rules that have no trained part, so that a trial can measure what each contributes.

macro_rules! define_rules {
    ($($name:ident),+ $(,)?) => {
        /// A protocol check, a review of the model's verdicts, or another detector that has no trained part.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "the function that applies each rule documents it")]
        pub enum Rule {
            $($name,)+
        }

        impl Rule {
            /// Every rule.
            pub const ALL: &[Self] = &[$(Self::$name),+];
        }
    };
}

// Append only: a checkpoint's topics depend on the order.
define_rules! {
    ArpConflict, ArpSweep, DhcpConflict, DhcpStarvation, DnsConflict, DnsTunnel, IcmpTunnel, WebAgent, WebInjection, WebScan,
    MqttAbuse, MqttFlood, IcsEnumeration, IcsCommand, IcsFlood, Upload, Mining, Shell, Login, Reflection, DeadServer,
    Exposure, PortScan, RetryLoop, BusyClient, PlainPageRequest, ServedClient, PeerList, DeadCloud,
}

/// A set of rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuleSet(u64);

impl RuleSet {
    /// Whether `rule` is in the set.
    #[inline]
    pub fn contains(self, rule: Rule) -> bool {
        self.0 >> rule as u8 & 1 == 1
    }
}

impl FromIterator<Rule> for RuleSet {
    fn from_iter<I: IntoIterator<Item = Rule>>(rules: I) -> Self {
        Self(rules.into_iter().fold(0, |bits, rule| bits | 1 << rule as u8))
    }
}
