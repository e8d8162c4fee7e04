//! The Bloom filter of a block's hosts, names and ports. It is stored, so its size and hashes never change.

use std::net::IpAddr;

use flowwarden_common::hash::compute_stable_hash;
use flowwarden_detect::HistoryRow;

/// With the block's other columns, it fits in one page of the database.
const FILTER_BYTES: usize = 3500;

/// The hash of a host, a name or a port.
#[derive(Clone, Copy)]
pub struct Term(u64);

impl Term {
    pub fn from_host(addr: IpAddr) -> Self {
        Self(match addr {
            IpAddr::V4(addr) => compute_stable_hash(&addr.octets()),
            IpAddr::V6(addr) => compute_stable_hash(&addr.octets()),
        })
    }

    pub fn from_port(port: u16) -> Self {
        Self(compute_stable_hash(&port.to_be_bytes()))
    }

    /// `name` must be in lower case.
    pub fn from_name(name: &str) -> Self {
        Self(compute_stable_hash(name.as_bytes()))
    }

    /// The index and the mask of each of its two bits.
    fn list_bits(self) -> [(usize, u8); 2] {
        [self.0 as u32, (self.0 >> 32) as u32].map(|hash| ((hash >> 3) as usize % FILTER_BYTES, 1 << (hash & 7)))
    }

    pub fn may_be_in(self, filter: &[u8]) -> bool {
        self.list_bits().iter().all(|&(index, mask)| filter.get(index).is_none_or(|byte| byte & mask != 0))
    }
}

/// `name` and each of its parent domains.
pub fn iter_domains(name: &str) -> impl Iterator<Item = &str> {
    [name].into_iter().chain(name.match_indices('.').map(|(index, _)| &name[index + 1..]))
}

pub fn build_filter(rows: &[HistoryRow]) -> Vec<u8> {
    let (mut filter, mut lower_case_name) = (vec![0; FILTER_BYTES], String::new());
    let mut insert = |term: Term| {
        for (index, mask) in term.list_bits() {
            filter[index] |= mask;
        }
    };
    for row in rows {
        for addr in [row.src, row.dst].into_iter().chain(row.answer) {
            insert(Term::from_host(addr));
        }
        insert(Term::from_port(row.port));
        if !row.name.is_empty() {
            lower_case_name.replace_range(.., &row.name);
            lower_case_name.make_ascii_lowercase();
            for domain in iter_domains(&lower_case_name) {
                insert(Term::from_name(domain));
            }
        }
    }
    filter
}
