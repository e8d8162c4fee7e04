//! NetFlow v5, v9 and IPFIX.
//!
//! A [`Collector`] decodes datagrams into [`Record`]s, most of which describe one direction only. A [`FlowJoiner`]
//! pairs them into flows.

mod direction;
pub(crate) mod fields;
mod join;
pub(crate) mod record;
mod sessions;
mod templates;
mod timeouts;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;

use flowwarden_common::time::SECOND;

use self::fields::{DecodedFields, ExporterState, HeaderTimes, element};
pub use self::join::FlowJoiner;
use self::record::Sampling;
pub use self::record::{Record, Socket};
use self::templates::{Template, Version};
pub use self::timeouts::TimeoutStats;
use crate::meter::compute_fixed_hash;
use crate::wire::mirror::{Encapsulation, detect_export};
use crate::wire::{Cursor, PacketSlice, read_be16, read_be32};
use crate::{SkipCounts, SkipReason};

const MAX_EXPORTERS: usize = 256;
const MAX_TEMPLATES: usize = 128;
const MAX_SAMPLERS: usize = 64;
/// The maximum bytes of data sets that are buffered for one exporter until their template arrives.
const MAX_PENDING_BYTES: usize = 64 << 10;

/// Receives each flow record; `None` for one without addresses.
type RecordCallback<'a> = &'a mut dyn FnMut(Option<Record>);

/// A collector's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CollectorCounts {
    /// All datagrams.
    pub datagrams: u64,
    /// The flow records decoded.
    pub records: u64,
    /// Data sets that arrived before their template.
    pub sets_before_template: u64,
    /// Those of them that were decoded when it arrived.
    pub recovered_sets: u64,
    /// Exporters and templates evicted at capacity.
    pub evicted: u64,
}

/// Decodes the datagrams of any number of exporters.
#[derive(Default)]
pub struct Collector {
    /// Template ids are scoped by address and observation domain, and in IPFIX by source port too.
    exporters: BTreeMap<(SocketAddr, Version, u32), Exporter>,
    counts: CollectorCounts,
    skipped: SkipCounts,
}

#[derive(Default)]
struct Exporter {
    /// Each template, and the number of the datagram that last defined it.
    templates: BTreeMap<u16, (Template, u64)>,
    pending_sets: VecDeque<(u16, HeaderTimes, Vec<u8>)>,
    /// The sampling of each sampler; the exporter's default is under `None`.
    sampling: BTreeMap<Option<u64>, Sampling>,
    state: ExporterState,
    last_seen: u64,
}

impl Collector {
    /// The counts so far.
    pub fn counts(&self) -> CollectorCounts {
        self.counts
    }

    /// The datagrams, sets and records so far that could not be decoded.
    pub fn get_skip_counts(&self) -> SkipCounts {
        let mut skipped = self.skipped.clone();
        skipped.add(SkipReason::MissingTemplate, self.counts.sets_before_template - self.counts.recovered_sets);
        skipped
    }

    /// Decodes one datagram and passes each record to `callback`.
    pub fn decode(&mut self, from: SocketAddr, datagram: &[u8], callback: &mut dyn FnMut(Record)) {
        self.counts.datagrams += 1;
        let (mut record_count, mut invalid_count) = (0, 0);
        let callback = &mut |record| match record {
            Some(record) => {
                record_count += 1;
                callback(record);
            }
            None => invalid_count += 1,
        };
        let decoded = match datagram {
            [0, 5, ..] => decode_v5(from, datagram, callback),
            [0, 9, ..] => self.decode_sets(from, Version::V9, datagram, callback),
            [0, 10, ..] => self.decode_sets(from, Version::Ipfix, datagram, callback),
            _ => None,
        };
        self.counts.records += record_count;
        self.skipped.add(SkipReason::NoAddresses, invalid_count);
        if decoded.is_none() {
            let format = detect_export(PacketSlice { bytes: datagram, length: datagram.len() as u32 });
            let is_sflow = format == Some(Encapsulation::Sflow);
            self.skipped.add(if is_sflow { SkipReason::Sflow } else { SkipReason::Malformed }, 1);
        }
    }

    fn decode_sets(
        &mut self,
        from: SocketAddr,
        version: Version,
        datagram: &[u8],
        callback: RecordCallback,
    ) -> Option<()> {
        let mut rest = Cursor(datagram);
        let header = rest.take(if version == Version::V9 { 20 } else { 16 })?;
        let (exported, uptime) = if version == Version::V9 {
            (read_be32(header, 8), Some(read_be32(header, 4)))
        } else {
            (read_be32(header, 4), None)
        };
        let clocks = HeaderTimes { exported: i64::from(exported) * SECOND, uptime };
        let from = if version == Version::V9 { SocketAddr::new(from.ip(), 0) } else { from };
        let key = (from, version, read_be32(header, header.len() - 4));
        if self.exporters.len() >= MAX_EXPORTERS && !self.exporters.contains_key(&key) {
            let least_recent = *self.exporters.iter().min_by_key(|(_, exporter)| exporter.last_seen)?.0;
            self.exporters.remove(&least_recent);
            self.counts.evicted += 1;
        }
        let exporter = self.exporters.entry(key).or_default();
        (exporter.last_seen, exporter.state.id) = (self.counts.datagrams, compute_fixed_hash(key));
        // Some exporters pad a datagram with zeros.
        while rest.0.iter().any(|&byte| byte != 0) {
            let (id, length) = (rest.read_u16()? as u16, rest.read_u16()?);
            let set = rest.take(length.checked_sub(4)?)?;
            if id < 256 {
                for (id, template) in templates::parse_templates(version, id, set)? {
                    exporter.define_template(id, template, &mut self.counts, callback);
                }
            } else if !exporter.decode_data_set(id, clocks, set, callback) {
                self.counts.sets_before_template += 1;
                exporter.pending_sets.push_back((id, clocks, set.to_vec()));
                while exporter.pending_sets.iter().map(|(.., set)| set.len() + 64).sum::<usize>() > MAX_PENDING_BYTES {
                    exporter.pending_sets.pop_front();
                }
            }
        }
        Some(())
    }
}

impl Exporter {
    fn define_template(&mut self, id: u16, template: Template, counts: &mut CollectorCounts, callback: RecordCallback) {
        self.templates.insert(id, (template, counts.datagrams));
        if self.templates.len() > MAX_TEMPLATES {
            let others = self.templates.iter().filter(|(other, _)| **other != id);
            let oldest = others.min_by_key(|(_, (_, defined))| *defined).map_or(id, |(id, _)| *id);
            self.templates.remove(&oldest);
            counts.evicted += 1;
        }
        let ready: VecDeque<_>;
        (ready, self.pending_sets) = self.pending_sets.drain(..).partition(|(template_id, ..)| *template_id == id);
        for (_, clocks, set) in ready {
            counts.recovered_sets += u64::from(self.decode_data_set(id, clocks, &set, callback));
        }
    }

    /// Decodes a set of records. Returns false if its template is not known.
    fn decode_data_set(&mut self, id: u16, clocks: HeaderTimes, set: &[u8], callback: RecordCallback) -> bool {
        let Some((template, _)) = self.templates.get(&id) else { return false };
        let mut rest = Cursor(set);
        while let Some(fields) = template.read_record(&mut rest) {
            self.state.boot_time = fields.boot_time.or(self.state.boot_time);
            if !template.is_options {
                let announced = self.sampling.get(&fields.sampler).or_else(|| self.sampling.get(&None));
                // A record need not name the sampler of an exporter that has only one.
                let only =
                    self.sampling.values().next().filter(|_| self.sampling.len() == 1 && fields.sampler.is_none());
                self.state.sampling = announced.or(only).copied().unwrap_or_default();
                self.state.has_unsorted_biflows |= fields.is_unsorted_biflow();
                callback(fields.to_record(clocks, &self.state));
            } else if let Some(sampling) = fields.get_sampling()
                && (self.sampling.len() < MAX_SAMPLERS || self.sampling.contains_key(&fields.sampler))
            {
                self.sampling.insert(fields.sampler, sampling);
            }
        }
        true
    }
}

/// Version 5 has one fixed layout, listed here by the elements of the later versions, with their offsets and lengths.
fn decode_v5(from: SocketAddr, datagram: &[u8], callback: RecordCallback) -> Option<()> {
    const LAYOUT: [(u16, usize, usize); 12] = [
        (element::SOURCE_ADDRESS, 0, 4),
        (element::DESTINATION_ADDRESS, 4, 4),
        (element::INGRESS_INTERFACE, 12, 2),
        (element::EGRESS_INTERFACE, 14, 2),
        (element::PACKETS, 16, 4),
        (element::OCTETS, 20, 4),
        (element::START_UPTIME, 24, 4),
        (element::END_UPTIME, 28, 4),
        (element::SOURCE_PORT, 32, 2),
        (element::DESTINATION_PORT, 34, 2),
        (element::TCP_FLAGS, 37, 1),
        (element::PROTOCOL, 38, 1),
    ];
    let mut rest = Cursor(datagram);
    let header = rest.take(24)?;
    let exported = i64::from(read_be32(header, 8)) * SECOND + i64::from(read_be32(header, 12) / 1000);
    let clocks = HeaderTimes { exported, uptime: Some(read_be32(header, 4)) };
    let sampling = match read_be16(header, 22) & 0x3fff {
        0 | 1 => Sampling::Complete,
        interval => Sampling::Packets(interval.into()),
    };
    let exporter = ExporterState { id: compute_fixed_hash(from.ip()), sampling, ..ExporterState::default() };
    for _ in 0..read_be16(header, 2) {
        let (bytes, mut fields) = (rest.take(48)?, DecodedFields::default());
        for (id, offset, length) in LAYOUT {
            fields.set(id, false, &bytes[offset..offset + length]);
        }
        callback(fields.to_record(clocks, &exporter));
    }
    Some(())
}
