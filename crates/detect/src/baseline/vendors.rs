//! The vendors of MAC addresses.

use std::cmp::Ordering;

/// Sorted lines of a hexadecimal prefix, a space and the block's holder. `build.rs` writes them.
const REGISTRY: &str = include_str!(concat!(env!("OUT_DIR"), "/vendors.txt"));
/// The digits in the prefixes of the registry's three block sizes, the most specific first.
const PREFIX_LENGTHS: [usize; 3] = [9, 7, 6];

/// The holder of a MAC address's block in the IEEE's registry.
pub fn find_vendor(mac: &str) -> Option<String> {
    let digits = mac.to_uppercase().replace(':', "");
    PREFIX_LENGTHS.into_iter().find_map(|length| find_holder(digits.get(..length)?)).map(String::from)
}

fn find_holder(prefix: &str) -> Option<&'static str> {
    let mut lines = REGISTRY;
    loop {
        let start = lines[..lines.floor_char_boundary(lines.len() / 2)].rfind('\n').map_or(0, |end| end + 1);
        let (line, later_lines) = lines[start..].split_once('\n')?;
        let (line_prefix, holder) = line.split_once(' ')?;
        lines = match prefix.cmp(line_prefix) {
            Ordering::Less => &lines[..start],
            Ordering::Equal => return Some(holder),
            Ordering::Greater => later_lines,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_block_is_found_and_a_small_one_outranks_its_parent() {
        for (prefix, holder) in REGISTRY.lines().map(|line| line.split_once(' ').unwrap()) {
            assert_eq!(find_holder(prefix), Some(holder));
        }
        assert_eq!(find_vendor("50:a6:d8:00:00:01").as_deref(), Some("Apple, Inc."));
        assert_eq!(find_vendor("b8:4c:87:40:00:00").as_deref(), Some("Blum Novotest GmbH"));
        assert_eq!(find_vendor("fe:ff:ff:00:00:01"), None);
    }
}
