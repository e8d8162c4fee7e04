//! Computes each feature from a flow and its context records.

use flowwarden_common::time::{DAY, Micros, to_seconds};

use super::catalog::{self, Features};
use super::records::{ChannelStats, FanStats, PairStats, SourceStats};
use super::summary::ConnectionSummary;
use crate::{Flow, Protocol};

pub(super) fn fill_flow_features(
    flow: &Flow,
    summary: &ConnectionSummary,
    replies_visible: bool,
    features: &mut Features,
) {
    let (orig, resp) = (&flow.orig, &flow.resp);
    let orig_hidden = summary.orig_hidden;
    let resp_hidden = summary.is_resp_hidden(replies_visible);
    let to_feature =
        |value: Option<u64>, hidden: bool| value.filter(|_| !hidden).map_or(f32::NAN, |value| value as f32);
    // Zeek leaves the duration unset when all packets have the same timestamp; that is a duration of zero.
    let is_instant = flow.duration.is_none() && flow.packet_count() > 0;

    features.proto = match flow.protocol {
        Protocol::TCP => 0.0,
        Protocol::UDP => 1.0,
        Protocol::ICMP | Protocol::ICMP6 => 2.0,
        _ => 3.0,
    };
    features.conn_state =
        flow.state.filter(|_| !orig_hidden && !resp_hidden).map_or(f32::NAN, |state| f32::from(state as u8));
    features.resp_port = resp.port.into();
    features.port_class = f32::from(catalog::classify_port(flow));
    features.direction = f32::from(summary.direction as u8);
    features.outcome = summary.get_outcome(replies_visible).map_or(f32::NAN, |outcome| f32::from(outcome as u8));
    features.opening = summary.opening.map_or(f32::NAN, |opening| f32::from(opening as u8));
    features.ending = summary.ending.map_or(f32::NAN, |ending| f32::from(ending as u8));
    features.duration = flow.duration.map_or(if is_instant { 0.0 } else { f32::NAN }, to_seconds);
    features.orig_bytes = to_feature(orig.bytes, orig_hidden);
    features.resp_bytes = to_feature(resp.bytes, resp_hidden);
    features.missed_bytes = to_feature(flow.missed_bytes, false);
    features.orig_pkts = to_feature(orig.packets, orig_hidden);
    features.resp_pkts = to_feature(resp.packets, resp_hidden);
    features.orig_ip_bytes = to_feature(orig.ip_bytes, orig_hidden);
    features.resp_ip_bytes = to_feature(resp.ip_bytes, resp_hidden);

    let span = if features.duration < 1.0 { 1.0 } else { features.duration };
    features.orig_pkt_rate = features.orig_pkts / span;
    features.orig_byte_rate = features.orig_ip_bytes / span;
    features.orig_pkt_size = compute_ratio(features.orig_ip_bytes, features.orig_pkts);
    features.resp_pkt_size = compute_ratio(features.resp_ip_bytes, features.resp_pkts);
    features.orig_payload_per_pkt = compute_ratio(features.orig_bytes, features.orig_pkts);
    features.resp_payload_per_pkt = compute_ratio(features.resp_bytes, features.resp_pkts);
    features.resp_pkt_share = compute_ratio(features.resp_pkts, features.orig_pkts + features.resp_pkts);
    features.resp_byte_share = compute_ratio(features.resp_bytes, features.orig_bytes + features.resp_bytes);
}

pub(super) fn fill_channel_features(
    channel: &ChannelStats,
    source: &SourceStats,
    now: Micros,
    features: &mut Features,
) {
    let activity = &channel.activity;
    features.channel_flows_1m = activity.minute.flows;
    features.channel_flows_1h = activity.hour.flows;
    features.channel_flows_1d = channel.flows_day;
    features.channel_pkts_1m = activity.minute.packets;
    features.channel_failed_share_1h = activity.hour.failed_share();
    features.channel_failure_run = channel.failure_run as f32;
    features.channel_failing_for = if channel.failure_run > 0 {
        to_seconds((channel.last_start - channel.failing_since).clamp(0, DAY))
    } else {
        0.0
    };
    features.channel_exchanges = channel.exchanges;
    features.channel_periods_1d = channel.periods_day;
    features.channel_gap = channel.gap.value();
    features.channel_gap_spread = channel.gap.spread();
    features.channel_size = channel.size.value();
    features.channel_size_spread = channel.size.spread();
    features.channel_duration = channel.duration.value();
    features.channel_age = activity.age_seconds(now);
    features.channel_novelty = to_seconds((activity.first_seen - source.activity.first_seen).clamp(0, DAY));
    features.src_other_exchanges_1h = (source.exchanges - channel.exchanges_hour).max(0.0);
}

pub(super) fn fill_host_features(
    pair: &PairStats,
    fan_out: &FanStats,
    source: &SourceStats,
    fan_in: &FanStats,
    features: &mut Features,
) {
    features.pair_flows_1m = pair.activity.minute.flows;
    features.pair_ports_1m = pair.ports.minute;
    features.pair_ports_1h = pair.ports.hour;
    features.pair_failed_share_1h = pair.activity.hour.failed_share();
    features.pair_flows_per_port_1h = compute_ratio(pair.activity.hour.flows, pair.ports.hour);

    features.port_hosts_1m = fan_out.hosts.minute;
    features.port_hosts_1h = fan_out.hosts.hour;
    features.port_failed_share_1h = fan_out.activity.hour.failed_share();
    features.port_flows_per_host_1h = compute_ratio(fan_out.activity.hour.flows, fan_out.hosts.hour);

    features.src_flows_1m = source.activity.minute.flows;
    features.src_flows_1h = source.activity.hour.flows;
    features.src_pkts_1m = source.activity.minute.packets;
    features.src_hosts_1m = source.hosts.minute;
    features.src_hosts_1h = source.hosts.hour;
    features.src_ports_1h = source.ports.hour;
    features.src_failed_share_1m = source.activity.minute.failed_share();
    features.src_failed_share_1h = source.activity.hour.failed_share();
    features.src_failed_channels_1h = source.failed_channels;
    features.src_lookups_1h = source.lookups;
    // If no peer of this source has ever had a name, the input may lack names.
    if source.ever_named {
        features.src_named_share_1h = compute_ratio(source.named, source.outbound);
    }
    if source.ever_named || source.unknown_names > 0.0 {
        features.src_unknown_names_1h = source.unknown_names;
    }

    features.dst_flows_1m = fan_in.activity.minute.flows;
    features.dst_pkts_1m = fan_in.activity.minute.packets;
    features.dst_sources_1m = fan_in.hosts.minute;
    features.dst_sources_1h = fan_in.hosts.hour;
    features.dst_failed_share_1m = fan_in.activity.minute.failed_share();
}

/// `numerator / denominator`, or NaN if `denominator` is close to zero.
#[inline]
pub(super) fn compute_ratio(numerator: f32, denominator: f32) -> f32 {
    if denominator > 0.01 { numerator / denominator } else { f32::NAN }
}
