//! A hash that is the same in every release and on every platform, for identifiers and sketches that are stored.

use twox_hash::XxHash3_64;

/// XXH3 of `bytes`. It is not keyed, so it must not index a table.
#[inline]
pub fn compute_stable_hash(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hash_is_that_of_the_xxhash_specification() {
        assert_eq!(super::compute_stable_hash(b""), 0x2d06_8005_38d3_94c2);
    }
}
