//! The count of a stored message's tries.

/// How often a handler has crashed, or may have. The store has the whole ones in the low 28 bits, and
/// tenths in the high four.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Tries {
    tenths: u64,
}

const WHOLE: u32 = (1 << 28) - 1;

impl Tries {
    pub(crate) fn from_stored(stored: u32) -> Self {
        Self { tenths: u64::from(stored & WHOLE) * 10 + u64::from(stored >> 28) }
    }

    pub(super) fn stored(self) -> u32 {
        self.whole() | ((self.tenths % 10) as u32) << 28
    }

    pub(crate) fn whole(self) -> u32 {
        (self.tenths / 10).min(WHOLE.into()) as u32
    }

    pub(super) fn and_a_tenth(self) -> Self {
        Self { tenths: self.tenths + 1 }
    }

    pub(super) fn and_one(self) -> Self {
        Self { tenths: self.tenths + 10 }
    }
}
