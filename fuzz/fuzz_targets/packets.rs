//! Captures, and NetFlow datagrams. An input that begins with a zero is datagrams, with `NEXT` between them.
#![no_main]

use flowwarden_common::time::MINUTE;
use flowwarden_flows::netflow::{Collector, FlowJoiner};
use flowwarden_flows::{Observation, ReadSettings, ReorderBuffer};
use flowwarden_fuzz::{consume_observations, parse_observations, split_at_separators};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    consume_observations(
        bytes,
        if bytes.starts_with(&[0]) { decode_datagrams(bytes) } else { parse_observations(bytes) },
    );
});

fn decode_datagrams(bytes: &[u8]) -> Vec<Observation> {
    let (mut collector, mut joiner, mut observations) = (Collector::default(), FlowJoiner::default(), Vec::new());
    let (mut reorder_buffer, sink) =
        (ReorderBuffer::new(ReadSettings::default()), &mut |observation| observations.push(observation));
    let on_flow = &mut |flow| reorder_buffer.push(flow, sink);
    for (datagram, minute) in split_at_separators(bytes).zip(0..) {
        let on_record = &mut |record| joiner.push(minute * MINUTE, record, on_flow);
        collector.decode(([127, 0, 0, 1], 2055).into(), datagram, on_record);
    }
    joiner.flush(on_flow);
    reorder_buffer.finish(sink);
    observations
}
