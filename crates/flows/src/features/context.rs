//! Context statistics of each source, destination and host pair. A flow is counted once, later observations add only
//! their deltas, and no statistic uses future traffic.

use flowwarden_common::hash::compute_stable_hash;
use flowwarden_common::time::{DAY, HOUR, MINUTE, Micros, SECOND, to_seconds};
use serde::{Deserialize, Serialize};

use super::cache::{CacheEntry, RankedCache};
use super::catalog::{Features, classify_service};
use super::fill::{compute_ratio, fill_channel_features, fill_host_features};
use super::records::{
    Activity, ChannelStats, DecayFactors, FanStats, PairStats, ReplyVisibility, SourceStats, WindowCounters,
    compute_decay,
};
use super::summary::{ConnectionSummary, Direction, Outcome};
use crate::{Addr, AlignedTime, Flow, Observation, Protocol, Service, Stage};

/// Above this many peers a minute, the entries of a host's new peers get the lowest eviction rank.
const HIGH_FAN_THRESHOLD: f32 = 500.0;
/// An observation up to this long after its flow's last packet counts with full weight.
const MAX_OBSERVATION_DELAY: Micros = 6 * MINUTE;
/// A channel's totals are reset after it has been idle for this long.
const CHANNEL_IDLE_TIMEOUT: Micros = DAY;
/// The capacities of the tables grow with the number of local devices, up to this many.
const MAX_COUNTED_DEVICES: usize = 16_384;

/// The exact counts of a channel since it was last idle for a day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChannelTotals {
    /// The earliest start of a flow, on the timeline.
    pub since: Micros,
    /// The number of flows.
    pub flows: u32,
    /// The number of unanswered flows.
    pub unanswered: u32,
    /// The number of refused flows.
    pub refused: u32,
}

/// The recent activity of each host, pair and channel. Its times are those of one [`crate::Timeline`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Context {
    channels: RankedCache<(Addr, Addr, u32), ChannelStats>,
    pairs: RankedCache<(Addr, Addr), PairStats>,
    ports: RankedCache<(Addr, u32), FanStats>,
    sources: RankedCache<Addr, SourceStats>,
    destinations: RankedCache<Addr, FanStats>,
    /// The time of the last NXDOMAIN response for each source and hash of a name.
    unknown_names: RankedCache<(Addr, u64), Micros>,
    network: NetworkStats,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct NetworkStats {
    start_time: Option<Micros>,
    visibility: ReplyVisibility,
    /// Whether any flow has had a service. Until then, the input may lack payloads.
    has_services: bool,
    outbound: WindowCounters,
    outbound_updated_at: Micros,
    /// The number of local sources that have been observed more than once.
    device_count: usize,
}

/// An observation with the increments that it adds to every record.
struct WeightedObservation<'a> {
    flow: &'a Flow,
    summary: &'a ConnectionSummary,
    now: Micros,
    /// The start of the flow on the timeline.
    start: Micros,
    is_first: bool,
    outcome: Option<Outcome>,
    failed: bool,
    /// Below one for a row that arrives late, as if it had been counted on time and decayed since.
    weight: DecayFactors,
    minute: WindowCounters,
    hour: WindowCounters,
}

impl Context {
    pub(super) fn clear(&mut self) {
        self.channels.clear();
        self.pairs.clear();
        self.ports.clear();
        self.sources.clear();
        self.destinations.clear();
        self.unknown_names.clear();
        self.network = NetworkStats::default();
    }

    pub(super) fn eviction_count(&self) -> u64 {
        let hosts = self.sources.eviction_count + self.destinations.eviction_count + self.ports.eviction_count;
        hosts + self.channels.eviction_count + self.pairs.eviction_count + self.unknown_names.eviction_count
    }

    /// Starts to load the entries of the largest tables that `observations` will need, so that the cache misses overlap.
    pub fn prefetch(&self, observations: &[Observation]) {
        for Observation { flow, .. } in observations.iter().filter(|observation| observation.has_new_data()) {
            self.channels.prefetch((flow.orig.addr, flow.resp.addr, get_port_key(flow)));
            self.pairs.prefetch((flow.orig.addr, flow.resp.addr));
            self.ports.prefetch((flow.orig.addr, get_port_key(flow)));
        }
    }

    /// Adds `observation` and fills in the context fields of `features`. Returns whether replies are visible on the
    /// flow's path, and the totals of its channel.
    pub(super) fn update(
        &mut self,
        observation: &Observation,
        time: AlignedTime,
        summary: &ConnectionSummary,
        features: &mut Features,
    ) -> (bool, ChannelTotals) {
        let (flow, now) = (&observation.flow, time.now);
        let (src, dst) = (flow.orig.addr, flow.resp.addr);
        let port = get_port_key(flow);
        let device_count = self.network.device_count.min(MAX_COUNTED_DEVICES);
        let mut channel = self.channels.get_or_insert((src, dst, port), 65_536 + 24 * device_count);
        let mut pair = self.pairs.get_or_insert((src, dst), 65_536 + 16 * device_count);
        let mut fan_out = self.ports.get_or_insert((src, port), 32_768 + 8 * device_count);
        let mut source = self.sources.get_or_insert(src, 32_768 + device_count);
        let mut fan_in = self.destinations.get_or_insert(dst, 32_768 + 2 * device_count);
        if flow.orig.local && !source.is_new && !source.entry.is_device {
            source.entry.is_device = true;
            self.network.device_count += 1;
        }

        // The most specific scope with any evidence takes precedence.
        let views = [&mut pair.entry.visibility, &mut source.entry.visibility, &mut self.network.visibility];
        let [for_pair, for_source, for_network] = views.map(|view| {
            view.record(summary.reply, summary.orig_hidden);
            view.are_replies_visible()
        });
        let replies_visible = for_pair.or(for_source).or(for_network).unwrap_or(false);
        let event = WeightedObservation::new(observation, time, summary, replies_visible);

        let idle = if channel.is_new { Micros::MAX } else { channel.entry.activity.idle_time(now) };
        let is_high_fan =
            source.entry.channels.minute > HIGH_FAN_THRESHOLD || fan_in.entry.hosts.minute > HIGH_FAN_THRESHOLD;
        let age = now - *self.network.start_time.get_or_insert(now);
        let rank_inputs = RankInputs { age_seconds: (age / SECOND) as u32, is_high_fan };
        let channel_decay = event.update_activity(&mut channel, |record| &mut record.activity, rank_inputs);
        let pair_decay = event.update_activity(&mut pair, |record| &mut record.activity, rank_inputs);
        let port_decay = event.update_activity(&mut fan_out, |record| &mut record.activity, rank_inputs);
        let source_decay = event.update_activity(&mut source, |record| &mut record.activity, rank_inputs);
        let destination_decay = event.update_activity(&mut fan_in, |record| &mut record.activity, rank_inputs);
        let (channel, pair, fan_out, source, fan_in) =
            (channel.entry, pair.entry, fan_out.entry, source.entry, fan_in.entry);

        pair.ports.add(pair_decay, channel_decay, event.weight);
        fan_out.hosts.add(port_decay, channel_decay, event.weight);
        source.hosts.add(source_decay, pair_decay, event.weight);
        source.ports.add(source_decay, port_decay, event.weight);
        source.channels.add(source_decay, channel_decay, event.weight);
        fan_in.hosts.add(destination_decay, pair_decay, event.weight);

        let was_failing = if channel.failure_run > 0 { channel_decay.hour } else { 0.0 };
        let exchanges = event.update_channel(channel, observation, idle, channel_decay);
        let is_failing = if channel.failure_run > 0 { event.weight.hour } else { 0.0 };
        source.failed_channels = (source.failed_channels * source_decay.hour + is_failing - was_failing).max(0.0);
        event.update_source(source, source_decay, exchanges);
        if let name @ [_, ..] = flow.get_extra(|extra| &extra.unknown_name).as_bytes() {
            let last_seen = self.unknown_names.get_or_insert((src, compute_stable_hash(name)), 4096 + 4 * device_count);
            source.unknown_names +=
                if last_seen.is_new { 1.0 } else { 1.0 - compute_decay(now - *last_seen.entry, HOUR) };
            (*last_seen.entry, *last_seen.rank) = (now, rank_inputs.age_seconds);
        }

        fill_channel_features(channel, source, now, features);
        fill_host_features(pair, fan_out, source, fan_in, features);
        if summary.direction == Direction::Outbound && source.ever_named {
            features.peer_named = f32::from(flow.resp.name.is_some());
        }
        self.network.has_services |= flow.service != Service::None;
        if self.network.has_services {
            features.service = f32::from(classify_service(flow.service));
            features.channel_service_share = compute_ratio(channel.recognized, channel.inspected);
        }
        features.internet_answered_share_10m = self.network.update_answered_share(&event, idle);
        (replies_visible, channel.totals)
    }
}

fn get_port_key(flow: &Flow) -> u32 {
    u32::from(flow.protocol.0) << 16 | u32::from(flow.resp.port)
}

#[derive(Clone, Copy)]
struct RankInputs {
    age_seconds: u32,
    is_high_fan: bool,
}

impl<'a> WeightedObservation<'a> {
    fn new(
        observation: &'a Observation,
        time: AlignedTime,
        summary: &'a ConnectionSummary,
        replies_visible: bool,
    ) -> Self {
        let (flow, previous) = (&observation.flow, observation.previous.unwrap_or_default());
        let (is_first, outcome) = (observation.previous.is_none(), summary.get_outcome(replies_visible));
        let failed = matches!(outcome, Some(Outcome::Refused | Outcome::Unanswered));
        let new = WindowCounters {
            flows: f32::from(is_first),
            with_outcome: f32::from(is_first && outcome.is_some()),
            failed: f32::from(is_first && failed),
            packets: flow.orig.packets.unwrap_or(0).saturating_sub(previous.orig_packets) as f32,
        };
        let weight = DecayFactors::from_elapsed((time.now - time.align_end(flow) - MAX_OBSERVATION_DELAY).max(0));
        // Only the last minute of a long flow's packets belongs to the last minute.
        let span = (flow.duration.unwrap_or(0) - previous.duration).max(MINUTE);
        let minute = WindowCounters { packets: new.packets * MINUTE as f32 / span as f32, ..new }.scale(weight.minute);
        Self {
            flow,
            summary,
            now: time.now,
            start: time.align_start(flow),
            is_first,
            outcome,
            failed,
            weight,
            minute,
            hour: new.scale(weight.hour),
        }
    }

    /// Updates a record's counters and sets its eviction rank: each doubling of its flows equals ten minutes of
    /// recency.
    #[inline(always)]
    fn update_activity<T>(
        &self,
        found: &mut CacheEntry<T>,
        activity: fn(&mut T) -> &mut Activity,
        rank_inputs: RankInputs,
    ) -> DecayFactors {
        let activity = activity(found.entry);
        let decay = activity.advance(self.now, found.is_new, self.start);
        activity.minute.add(decay.minute, self.minute);
        activity.hour.add(decay.hour, self.hour);
        let activity_bonus = 1 + 600 * (activity.hour.flows as u32).saturating_add(1).ilog2();
        *found.rank = if found.is_new && rank_inputs.is_high_fan {
            0
        } else {
            rank_inputs.age_seconds.saturating_add(activity_bonus)
        };
        decay
    }

    /// Returns the flow's increment to the hourly count of outbound connections that carried data.
    fn update_channel(
        &self,
        channel: &mut ChannelStats,
        observation: &Observation,
        idle: Micros,
        decay: DecayFactors,
    ) -> f32 {
        let (flow, summary) = (self.flow, self.summary);
        // A flow that a log reports after hours has been active all along.
        let span = flow.duration.unwrap_or(0) - observation.previous.map_or(0, |previous| previous.duration);
        let periods = (span as f32 / (5 * MINUTE) as f32).min(observation.new_packets() as f32 / 2.0);
        let day_decay = compute_decay(idle, DAY);
        channel.periods_day =
            channel.periods_day * day_decay + periods.max(idle.min(5 * MINUTE) as f32 / (5 * MINUTE) as f32);
        channel.flows_day = channel.flows_day * day_decay + self.hour.flows;
        if self.is_first {
            if idle != Micros::MAX {
                channel.gap.add(to_seconds((self.start - channel.last_start).abs()) + 0.001);
            }
            channel.last_start = self.start;
            if idle.saturating_sub(span) > CHANNEL_IDLE_TIMEOUT {
                channel.totals = ChannelTotals { since: self.start, ..ChannelTotals::default() };
            }
            let totals = &mut channel.totals;
            totals.since = totals.since.min(self.start);
            totals.flows = totals.flows.saturating_add(1);
            totals.unanswered = totals.unanswered.saturating_add(u32::from(self.outcome == Some(Outcome::Unanswered)));
            totals.refused = totals.refused.saturating_add(u32::from(self.outcome == Some(Outcome::Refused)));
            if summary.exchanged {
                channel.exchanges += 1.0;
                channel.inspected += f32::from(summary.seen_from_start);
                channel.recognized += f32::from(summary.seen_from_start && flow.service != Service::None);
            }
        }
        if self.failed && channel.failure_run == 0 {
            channel.failing_since = self.start;
        }
        channel.failure_run = match self.outcome {
            Some(Outcome::Answered) => 0,
            _ => channel.failure_run.saturating_add(u32::from(self.failed && self.is_first)),
        };
        // A connection's size and duration are known at its end; most datagram exchanges end before their first
        // observation.
        let is_tcp = flow.protocol == Protocol::TCP;
        if if is_tcp { observation.stage == Stage::Final } else { self.is_first } {
            let ip_bytes = flow.orig.ip_bytes.unwrap_or(0) as f32 + flow.resp.ip_bytes.unwrap_or(0) as f32;
            if ip_bytes > 0.0 {
                channel.size.add(ip_bytes);
            }
            if self.outcome == Some(Outcome::Answered) {
                channel.duration.add(to_seconds(flow.duration.unwrap_or(0)) + 0.001);
            }
        }
        let exchanges =
            f32::from(is_tcp && summary.exchanged && summary.direction == Direction::Outbound) * self.weight.hour;
        channel.exchanges_hour = channel.exchanges_hour * decay.hour + exchanges;
        exchanges
    }

    fn update_source(&self, source: &mut SourceStats, decay: DecayFactors, exchanges: f32) {
        let flow = self.flow;
        let outbound = if self.summary.direction == Direction::Outbound { self.hour.flows } else { 0.0 };
        let is_named = outbound > 0.0 && flow.resp.name.is_some();
        source.ever_named |= is_named;
        source.outbound = source.outbound * decay.hour + outbound;
        source.named = source.named * decay.hour + if is_named { outbound } else { 0.0 };
        source.lookups = source.lookups * decay.hour + if flow.resp.port == 53 { self.hour.flows } else { 0.0 };
        source.exchanges = source.exchanges * decay.hour + exchanges;
        source.unknown_names *= decay.hour;
    }
}

impl NetworkStats {
    /// Returns the share of outbound flows answered before this one, then adds this one. A channel counts at most once
    /// a minute, so that one retrying channel does not look like an outage.
    fn update_answered_share(&mut self, event: &WeightedObservation, channel_idle: Micros) -> f32 {
        let share = 1.0 - self.outbound.failed_share();
        if event.summary.direction == Direction::Outbound && event.outcome.is_some() {
            let with_outcome = (channel_idle.min(MINUTE) as f32 / MINUTE as f32) * event.weight.minute;
            let new = WindowCounters {
                with_outcome,
                failed: with_outcome * f32::from(event.failed),
                ..WindowCounters::default()
            };
            self.outbound.add(compute_decay(event.now - self.outbound_updated_at, 10 * MINUTE), new);
            self.outbound_updated_at = event.now;
        }
        share
    }
}
