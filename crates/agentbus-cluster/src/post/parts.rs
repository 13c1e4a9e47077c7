//! Puts long frames together again.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::frame::Part;
use crate::wire::WorkerId;

/// The most bytes that a frame may have.
pub(super) const MAX_FRAME_BYTES: usize = 64 << 20;

/// The frames that have begun to come, each with the heartbeats since its last part.
#[derive(Default)]
pub(crate) struct Parts(Mutex<HashMap<(WorkerId, u64), Unfinished>>);

#[derive(Default)]
struct Unfinished {
    bytes: Vec<u8>,
    silence: u32,
}

impl Parts {
    /// Gives the frame once it is whole. One that has lost a part is lost.
    pub(crate) fn add(
        &self,
        from: WorkerId,
        Part { serial, offset, is_last, bytes }: Part,
    ) -> Option<Vec<u8>> {
        let mut all = self.0.lock();
        let mut frame = all.remove(&(from, serial)).unwrap_or_default().bytes;
        if frame.len() != offset || offset + bytes.len() > MAX_FRAME_BYTES {
            return None;
        }
        frame.extend_from_slice(&bytes);
        if is_last {
            return Some(frame);
        }
        all.insert((from, serial), Unfinished { bytes: frame, silence: 0 });
        None
    }

    pub(crate) fn heartbeat(&self, lease_heartbeats: u32) {
        self.0.lock().retain(|_, frame| {
            frame.silence += 1;
            frame.silence <= lease_heartbeats
        });
    }
}
