//! Zeek's history string: one letter for each kind of packet, upper case for the originator.

use compact_str::CompactString;

const MAX_LETTERS: usize = 96;

#[derive(Clone, Default)]
pub struct History {
    letters: CompactString,
    /// For each side, one bit for each letter already recorded.
    seen: [u32; 2],
}

impl History {
    pub fn to_text(&self) -> CompactString {
        self.letters.clone()
    }

    /// Records that the first packet came from the responder.
    pub fn mark_flipped(&mut self) {
        self.letters.push('^');
    }

    /// `letter` is in upper case, and `side` is 0 for the originator.
    pub fn add(&mut self, side: usize, letter: u8) {
        self.seen[side] |= 1 << (letter - b'A');
        if self.letters.len() < MAX_LETTERS {
            self.letters.push(char::from(if side == 0 { letter } else { letter.to_ascii_lowercase() }));
        }
    }

    /// Adds the letter unless this side has it already.
    #[inline]
    pub fn add_once(&mut self, side: usize, letter: u8) {
        if self.seen[side] & 1 << (letter - b'A') == 0 {
            self.add(side, letter);
        }
    }

    /// Counts an event, and adds its letter the 1st, 10th, 100th time and so on.
    pub fn add_logarithmic(&mut self, side: usize, letter: u8, count: &mut u32) {
        *count = count.saturating_add(1);
        if 10u32.pow(count.ilog10()) == *count {
            self.add(side, letter);
        }
    }
}
