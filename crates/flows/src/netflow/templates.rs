//! Templates: the layouts that an exporter announces for its records (RFC 3954, RFC 7011).

use super::fields::DecodedFields;
use crate::wire::{Cursor, read_be32};

const MAX_FIELDS: usize = 512;
const VARIABLE_LENGTH: usize = 65_535;
/// The enterprise number under which a field counts the other direction (RFC 5103).
const REVERSE_ENTERPRISE_NUMBER: u32 = 29_305;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Version {
    V9,
    Ipfix,
}

pub struct Template {
    /// Whether its records describe the exporter rather than flows.
    pub is_options: bool,
    fields: Vec<Field>,
}

struct Field {
    /// Zero for an ignored field.
    id: u16,
    is_reverse: bool,
    length: u16,
}

/// The templates of one set; `None` if it is malformed.
pub fn parse_templates(version: Version, set_id: u16, set: &[u8]) -> Option<Vec<(u16, Template)>> {
    let is_options = match (version, set_id) {
        (Version::V9, 0) | (Version::Ipfix, 2) => false,
        (Version::V9, 1) | (Version::Ipfix, 3) => true,
        _ => return Some(Vec::new()),
    };
    let (mut rest, mut templates) = (Cursor(set), Vec::new());
    while rest.0.len() >= 4 {
        let (id, mut count, mut scopes) = (rest.read_u16()? as u16, rest.read_u16()?, 0);
        // Padding, or a withdrawal, which means nothing over UDP.
        if id < 256 || (count == 0 && version == Version::Ipfix) {
            continue;
        }
        match (is_options, version) {
            // Version 9 gives lengths in bytes, and numbers its scopes apart from other fields.
            (true, Version::V9) => (scopes, count) = (count / 4, (count + rest.read_u16()?) / 4),
            (true, Version::Ipfix) => _ = rest.read_u16()?,
            (false, _) => {}
        }
        let field = |number| {
            let (id, length) = (rest.read_u16()? as u16, rest.read_u16()? as u16);
            let enterprise =
                if version == Version::Ipfix && id > 0x7fff { Some(read_be32(rest.take(4)?, 0)) } else { None };
            let is_known =
                number >= scopes && enterprise.is_none_or(|enterprise| enterprise == REVERSE_ENTERPRISE_NUMBER);
            let id = if !is_known {
                0
            } else if enterprise.is_some() {
                id & 0x7fff
            } else {
                id
            };
            Some(Field { id, is_reverse: enterprise.is_some(), length })
        };
        let fields: Vec<_> = (0..count).map(field).collect::<Option<_>>()?;
        // Zero-length fields would let a few bytes cause unbounded work.
        if fields.len() > MAX_FIELDS || 2 * fields.iter().filter(|field| field.length > 0).count() <= fields.len() {
            return None;
        }
        templates.push((id, Template { is_options, fields }));
    }
    Some(templates)
}

impl Template {
    /// The next record; `None` once only padding is left.
    pub fn read_record(&self, rest: &mut Cursor) -> Option<DecodedFields> {
        let mut fields = DecodedFields::default();
        for field in &self.fields {
            let value = match usize::from(field.length) {
                VARIABLE_LENGTH => match rest.read_u8()? {
                    255 => rest.read_u16_prefixed()?,
                    length => rest.take(length)?,
                },
                length => rest.take(length)?,
            };
            fields.set(field.id, field.is_reverse, value);
        }
        Some(fields)
    }
}
