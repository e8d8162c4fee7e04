//! The program's nftables tables. Every block is a set element with a timeout, so the kernel expires it even if this
//! process dies.

use std::fmt::Write as _;
use std::net::IpAddr;
use std::path::Path;

use flowwarden_detect::BlockTarget;
use serde_json::Value;

use crate::command::run_nft;
use crate::enforcer::TimedBlock;
use crate::{Error, Result};

/// The new connections per second that a rate-limited port still accepts.
const RATE_LIMIT_PER_SECOND: u32 = 50;

/// Where packets are filtered. Each layer has a table with the same structure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layer {
    /// Traffic that this host receives or routes.
    Ip,
    /// Traffic that a bridge forwards between its ports, which the IP table never sees.
    Bridge,
}

impl Layer {
    fn family(self) -> &'static str {
        if self == Self::Ip { "inet" } else { "bridge" }
    }

    fn table_name(self) -> String {
        format!("{} flowwarden", self.family())
    }
}

/// Creates the table or rewrites its rules, and adds `blocks` to those that it has.
pub(crate) fn install_table(layer: Layer, blocks: &[TimedBlock]) -> Result<()> {
    let additions: String = blocks.iter().map(|block| build_addition_script(layer, block)).collect();
    run_nft(&["-f", "-"], &(build_table_script(layer) + &additions)).map(drop)
}

fn build_table_script(layer: Layer) -> String {
    let table = layer.table_name();
    let mut script = format!("add table {table}\n");
    for chain in ["slow", "judge"] {
        _ = writeln!(script, "add chain {table} {chain}\nflush chain {table} {chain}");
    }
    let hooks: &[_] = if layer == Layer::Ip { &["input", "forward"] } else { &["forward"] };
    for hook in hooks {
        // Before the standard filter chains, whose rule for established connections would accept the packet.
        _ = writeln!(
            script,
            "add chain {table} {hook} {{ type filter hook {hook} priority -10; }}\nflush chain {table} {hook}"
        );
    }
    // Even a quarantined device keeps DHCP and neighbour discovery, so that it can be reached and repaired.
    for needed in
        ["udp dport { 67, 547 }", "icmpv6 type { nd-router-solicit, nd-neighbor-solicit, nd-neighbor-advert }"]
    {
        _ = writeln!(script, "add rule {table} {} {needed} return", hooks[0]);
    }
    hooks.iter().for_each(|hook| _ = writeln!(script, "add rule {table} {hook} jump judge"));
    for (ip, family, addr) in [("ip", 4, "ipv4_addr"), ("ip6", 6, "ipv6_addr")] {
        let service = format!("{addr} . inet_proto . inet_service");
        for (set, kind) in
            [("pair", &*format!("{addr} . {addr}")), ("port", &service), ("source", addr), ("flooded", &service)]
        {
            _ = writeln!(script, "add set {table} {set}{family} {{ type {kind}; flags timeout; }}");
        }
        for rule in [
            format!("{ip} saddr . {ip} daddr @pair{family} counter drop"),
            format!("{ip} daddr . {ip} saddr @pair{family} counter drop"),
            format!("{ip} saddr . meta l4proto . th dport @port{family} counter drop"),
            format!("{ip} saddr @source{family} counter drop"),
            format!("{ip} daddr . meta l4proto . th dport @flooded{family} jump slow"),
        ] {
            _ = writeln!(script, "add rule {table} judge {rule}");
        }
        // A sensor outside a port forward sees the addresses from before DNAT, which only connection tracking still has here.
        // A rule that uses it would load it, so a host without it, and thus without NAT, gets none.
        if layer == Layer::Ip && Path::new("/proc/sys/net/netfilter/nf_conntrack_count").exists() {
            let (src, dst) = (format!("ct original {ip} saddr"), format!("ct original {ip} daddr"));
            let (with_ports, port) = ("meta l4proto { tcp, udp }", "meta l4proto . ct original proto-dst");
            for rule in [
                format!("{src} . {dst} @pair{family} counter drop"),
                format!("{with_ports} {src} . {port} @port{family} counter drop"),
                format!("ct direction original {with_ports} {dst} . {port} @flooded{family} jump slow"),
            ] {
                _ = writeln!(script, "add rule {table} judge ct status dnat {rule}");
            }
        }
    }
    for (packets, rate) in
        [("tcp flags & (syn | ack) == syn", RATE_LIMIT_PER_SECOND), ("meta l4proto udp", 20 * RATE_LIMIT_PER_SECOND)]
    {
        _ = writeln!(script, "add rule {table} slow {packets} limit rate over {rate}/second counter drop");
    }
    script
}

/// The target's set and its element in that set. Both consist of numbers and addresses only.
fn format_element(layer: Layer, target: &BlockTarget) -> (String, String) {
    let (set, addr, rest) = match *target {
        BlockTarget::Pair { src, dst } => ("pair", src, format!(" . {dst}")),
        BlockTarget::Port { src, protocol, port } => ("port", src, format!(" . {protocol} . {port}")),
        BlockTarget::Source { src } => ("source", src, String::new()),
        BlockTarget::Flooded { dst, protocol, port } => ("flooded", dst, format!(" . {protocol} . {port}")),
    };
    (format!("{} {set}{}", layer.table_name(), if addr.is_ipv4() { 4 } else { 6 }), format!("{addr}{rest}"))
}

/// Adding first makes the deletion succeed whether or not the element is there.
fn build_removal_script(layer: Layer, target: &BlockTarget) -> String {
    let (set, element) = format_element(layer, target);
    format!("add element {set} {{ {element} }}\ndelete element {set} {{ {element} }}\n")
}

fn build_addition_script(layer: Layer, (target, seconds): &TimedBlock) -> String {
    let (set, element) = format_element(layer, target);
    format!("{}add element {set} {{ {element} timeout {seconds}s }}\n", build_removal_script(layer, target))
}

/// Adds a block, or sets the remaining seconds of an existing one. Fails if the table is missing.
pub(crate) fn add_block(layer: Layer, block: TimedBlock) -> Result<()> {
    run_nft(&["-f", "-"], &build_addition_script(layer, &block)).map(drop)
}

/// Removes the blocks on `targets`.
pub fn remove_blocks(targets: &[BlockTarget]) -> Result<()> {
    let removals = |layer| targets.iter().map(move |target| build_removal_script(layer, target));
    run_nft(&["-f", "-"], &list_installed_layers()?.into_iter().flat_map(removals).collect::<String>()).map(drop)
}

/// The active blocks, each with its remaining seconds.
pub fn list_blocks() -> Result<Vec<(BlockTarget, u64)>> {
    let mut blocks = Vec::new();
    for layer in list_installed_layers()? {
        let items = query_nft(&["list", "table", layer.family(), "flowwarden"])?;
        if count_active_rules(&items) > 0 {
            blocks.extend(parse_blocks(&items));
        }
    }
    blocks.sort();
    blocks.dedup_by_key(|(target, _)| *target);
    Ok(blocks)
}

/// The blocks of one layer; `None` if its table is missing or lacks rules.
pub(crate) fn read_table(layer: Layer) -> Result<Option<Vec<TimedBlock>>> {
    let items = match query_nft(&["list", "table", layer.family(), "flowwarden"]) {
        Err(Error::Command(_)) if !list_installed_layers()?.contains(&layer) => return Ok(None),
        result => result?,
    };
    let expected_count = build_table_script(layer).matches("add rule").count();
    Ok((count_active_rules(&items) >= expected_count).then(|| parse_blocks(&items)))
}

/// A dormant table has no active rules.
fn count_active_rules(items: &[Value]) -> usize {
    let is_dormant = items.iter().any(|item| item["table"]["flags"].to_string().contains("dormant"));
    items.iter().filter(|item| item["rule"].is_object() && !is_dormant).count()
}

fn parse_blocks(items: &[Value]) -> Vec<TimedBlock> {
    let mut blocks = Vec::new();
    for set in items.iter().map(|item| &item["set"]) {
        let (Some(name), Some(elements)) = (set["name"].as_str(), set["elem"].as_array()) else { continue };
        blocks.extend(elements.iter().filter_map(|element| parse_element(name, &element["elem"])));
    }
    blocks
}

fn list_installed_layers() -> Result<Vec<Layer>> {
    let tables = query_nft(&["list", "tables"])?;
    let exists = |layer: &Layer| {
        tables.iter().any(|item| item["table"]["name"] == "flowwarden" && item["table"]["family"] == layer.family())
    };
    Ok([Layer::Ip, Layer::Bridge].into_iter().filter(exists).collect())
}

/// Runs a query and returns the items of nft's JSON output.
fn query_nft(query: &[&str]) -> Result<Vec<Value>> {
    let response: Value =
        serde_json::from_str(&run_nft(&[&["-j", "-n"], query].concat(), "")?).map_err(Error::Output)?;
    Ok(response["nftables"].as_array().cloned().unwrap_or_default())
}

fn parse_element(set: &str, element: &Value) -> Option<(BlockTarget, u64)> {
    let parts = element["val"]["concat"].as_array().map_or(std::slice::from_ref(&element["val"]), Vec::as_slice);
    let addr = |index: usize| parts.get(index)?.as_str()?.parse::<IpAddr>().ok();
    let service = || Some((parts.get(1)?.as_u64()? as u8, parts.get(2)?.as_u64()? as u16));
    let target = match set.trim_end_matches(['4', '6']) {
        "pair" => BlockTarget::Pair { src: addr(0)?, dst: addr(1)? },
        "port" => service().zip(addr(0)).map(|((protocol, port), src)| BlockTarget::Port { src, protocol, port })?,
        "source" => BlockTarget::Source { src: addr(0)? },
        _ => service().zip(addr(0)).map(|((protocol, port), dst)| BlockTarget::Flooded { dst, protocol, port })?,
    };
    Some((target, element["expires"].as_u64().unwrap_or(0)))
}
