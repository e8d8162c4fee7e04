//! Appends integers and addresses as text. They are most of every row, and copying a variable number of bytes for each
//! would take longer than computing the digits.

use std::io::Write;

use crate::Addr;

#[inline(always)]
pub fn write_integer(out: &mut Vec<u8>, value: u64) {
    match value {
        0..10 => out.push(b'0' + value as u8),
        10..100_000_000 => {
            // Each step halves the groups of digits in one word, until each byte has one. The first is the lowest.
            let quads = (value / 10_000) | ((value % 10_000) << 32);
            let hundreds = ((quads * 10_486) >> 20) & 0x0000_007f_0000_007f;
            let pairs = hundreds | ((quads - 100 * hundreds) << 16);
            let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
            let digits = tens | ((pairs - 10 * tens) << 8);
            let (zero_count, start) = (digits.trailing_zeros() as usize / 8, out.len());
            out.extend_from_slice(&((digits | 0x3030_3030_3030_3030) >> (8 * zero_count)).to_le_bytes());
            out.truncate(start + 8 - zero_count);
        }
        _ => out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes()),
    }
}

#[inline(always)]
pub fn write_addr(out: &mut Vec<u8>, addr: Addr) {
    let Some(octets) = addr.as_v4() else {
        _ = write!(out, "{addr}");
        return;
    };
    for octet in octets {
        write_integer(out, octet.into());
        out.push(b'.');
    }
    out.pop();
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn integers_are_written_as_the_standard_library_does(bits: u64, power in 0..20_u32) {
            for value in [bits % 10_u64.pow(power), 10_u64.pow(power), 10_u64.pow(power) - 1, bits] {
                let mut text = b"x".to_vec();
                super::write_integer(&mut text, value);
                prop_assert_eq!(String::from_utf8(text).unwrap(), format!("x{value}"));
            }
        }
    }
}
