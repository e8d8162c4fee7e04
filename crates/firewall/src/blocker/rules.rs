//! The safety rules: what may be blocked, and how widely.

use std::net::Ipv4Addr;

use flowwarden_detect::{BlockTarget, Endpoint, Offender};
use flowwarden_flows::Mac;

use super::{Block, Blocker};
use crate::protected::ALLOW_LISTED;

impl Blocker {
    /// Blocking all traffic of a local device is quarantine. It is used only if configured, and then replaces narrower
    /// targets.
    pub(super) fn narrow_target(&self, offender: &Offender) -> BlockTarget {
        offender.narrow_target(self.settings.quarantine)
    }

    fn find_role(&self, endpoint: &Endpoint) -> Option<&'static str> {
        let mac = endpoint.mac.as_deref().and_then(Mac::parse);
        self.protected.find_role(endpoint.addr, mac, endpoint.verified_name(), &self.host)
    }

    /// Whether `block.never` or an allow rule forbids an active block. Of one that was found in the firewall, only the
    /// addresses and the port are known.
    pub(super) fn is_now_allowed(&self, block: &Block) -> bool {
        let to_endpoint =
            |addr, port| Endpoint { addr, port, local: true, mac: None, name: None, name_is_claimed: false };
        let (src, dst) = match (&block.cause, block.target) {
            (_, BlockTarget::Flooded { .. }) if !self.settings.rate_limit => return true,
            (Some(cause), _) => (cause.offender.src.clone(), cause.offender.dst.clone()),
            (None, BlockTarget::Pair { src, dst }) => (to_endpoint(src, 0), to_endpoint(dst, 0)),
            (None, BlockTarget::Port { src, port, .. }) => {
                (to_endpoint(src, 0), to_endpoint(Ipv4Addr::UNSPECIFIED.into(), port))
            }
            (None, BlockTarget::Source { src }) => (to_endpoint(src, 0), to_endpoint(Ipv4Addr::UNSPECIFIED.into(), 0)),
            (None, BlockTarget::Flooded { dst, port, .. }) => {
                (to_endpoint(Ipv4Addr::UNSPECIFIED.into(), 0), to_endpoint(dst, port))
            }
        };
        let is_listed = |endpoint| self.find_role(endpoint) == Some(ALLOW_LISTED);
        let is_protected = match block.target {
            BlockTarget::Pair { .. } => is_listed(&src) || (src.local && is_listed(&dst)),
            BlockTarget::Port { .. } | BlockTarget::Source { .. } => is_listed(&src),
            BlockTarget::Flooded { .. } => false,
        };
        // A rule for one peer does not allow the traffic of a block that covers many.
        let is_one_pair = matches!(block.target, BlockTarget::Pair { .. });
        let mut rules =
            self.allow_rules.iter().filter(|rule| is_one_pair || rule.device.is_none() || rule.peer.is_none());
        let kind = block.cause.as_ref().map(|cause| &cause.kind);
        is_protected || rules.any(|rule| rule.covers_pair(&src, &dst, kind))
    }

    pub(super) fn find_refusal_reason(
        &self,
        target: BlockTarget,
        offender: &Offender,
        incident: u64,
    ) -> Option<String> {
        let role = |endpoint| self.find_role(endpoint);
        let (src, dst) = (&offender.src, &offender.dst);
        // Blocking a device's resolver or gateway would disconnect it completely, and a spoofer could trigger that for
        // any device. A remote host depends on neither. This host may defend itself, unless it is that resolver and the
        // source may be spoofed.
        let serves_src =
            matches!(dst.port, 53 | 67) || (offender.source_may_be_forged && self.protected.is_server(dst.addr));
        let needs_dst = src.local && (role(dst) != Some("this host") || serves_src);
        let others = || self.blocks.iter().chain(&self.requested).filter(|block| block.target != target);
        Some(match (target, role(src), role(dst)) {
            (BlockTarget::Flooded { .. }, ..) if !self.settings.rate_limit => {
                "its sources are many and may be forged; see `rate_limit`".into()
            }
            (BlockTarget::Pair { .. } | BlockTarget::Port { .. } | BlockTarget::Source { .. }, Some(role), _) => {
                format!("{} is {role}", src.addr)
            }
            (BlockTarget::Pair { .. }, _, Some(role)) if needs_dst => format!("{} is {role}", dst.addr),
            (BlockTarget::Port { port: 53 | 67, .. }, ..) if src.local => "it would lose its DNS or DHCP server".into(),
            // Scans from the Internet must leave capacity for internal incidents.
            _ if others().filter(|block| block.get_decision_key().0 == incident).count()
                > self.settings.max_blocks / 2 =>
            {
                "its incident has over half of all the blocks allowed; see `max_blocks`".into()
            }
            _ if others().count() >= self.settings.max_blocks => {
                format!("there are {} blocks already; see `max_blocks`", self.settings.max_blocks)
            }
            _ => return None,
        })
    }
}
