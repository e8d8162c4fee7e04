//! Data in ICMP echo messages. A ping repeats one payload, and its reply returns that payload unchanged.

use flowwarden_common::time::{MINUTE, Micros};

use super::{Inspection, Violation, attribute_to_client};
use crate::{IncidentKind, display};

const WINDOW: Micros = 30 * MINUTE;
const MIN_MISMATCHES: u32 = 4;
const MIN_TEXT_CHANGES: u32 = 10;
/// Some monitors fill their pings with random bytes, and a search for the path MTU varies the size. None does both.
const MIN_CHANGES: u32 = 20;
const MIN_SIZES: u32 = 5;
/// Such monitors send small pings.
const MIN_BULK_BYTES: u32 = 256;

pub(super) fn check_payloads(inspection: &mut Inspection) -> Option<Violation> {
    let (flow, echo) = (inspection.flow, inspection.flow.echo()?);
    // A stack that returns a fixed wrong payload is broken, and carries no data.
    let mismatches = if echo.sizes > 2 || echo.changes > 0 { echo.mismatches } else { 0 };
    let counts = [mismatches, echo.changes, echo.text_changes];
    let evidence = inspection.add_counts(("echo", flow.orig.addr, flow.resp.addr), WINDOW, counts)?;
    let [mismatches, changes, text_changes] = evidence.counts;
    let mut is_conclusive = true;
    let (kind, observed) = if mismatches.reaches(MIN_MISMATCHES) {
        (IncidentKind::Tunnel, format!("{} did not return the request's payload", mismatches.format_total("answer")))
    } else if changes.reaches(MIN_CHANGES) && echo.sizes >= MIN_SIZES {
        let sizes = format!("{} or more sizes of up to {} bytes", echo.sizes, echo.max_bytes);
        (IncidentKind::Tunnel, format!("{} had new content, in {sizes}", changes.format_total("message")))
    } else if text_changes.reaches(MIN_TEXT_CHANGES) {
        // A file is sent in blocks of one size and a remainder, and a session in messages of many sizes.
        let kind = if echo.sizes > 2 { IncidentKind::Tunnel } else { IncidentKind::Exfiltration };
        (kind, format!("{} held new text", text_changes.format_total("message")))
    } else if changes.reaches(MIN_CHANGES) && echo.max_bytes >= MIN_BULK_BYTES {
        is_conclusive = false;
        (
            IncidentKind::Exfiltration,
            format!("{} of up to {} bytes had new content", changes.format_total("message"), echo.max_bytes),
        )
    } else {
        return None;
    };
    let description = format!(
        "{} and {} exchanged data in ICMP echo messages for {}: {observed}; a ping and its answer repeat one payload",
        display::format_host(&flow.orig),
        display::format_host(&flow.resp),
        display::format_duration(evidence.duration),
    );
    Some(Violation { kind, owner: attribute_to_client(flow), description, is_conclusive })
}
