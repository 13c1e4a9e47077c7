//! Follows a table whose rows become visible out of order.
//!
//! A row's number begins with the id of its transaction. So all that can still appear below the last number that
//! has been read belongs to transactions that were running then, and the cursor goes back for exactly those. A
//! transaction that begins after another has ended has a higher id, so each sender's rows come in order.

/// How many of a number's bits count the rows of one transaction.
pub(crate) const ROW_BITS: u32 = 20;

#[derive(Default)]
pub(crate) struct Cursor {
    /// The highest number that has been read.
    pub(crate) position: i64,
    /// The transactions before that one's that had not ended.
    running: Vec<i64>,
}

impl Cursor {
    /// As an array's text, since each cursor of a batch has another number of them.
    pub(crate) fn running(&self) -> String {
        format!("{{{}}}", Vec::from_iter(self.running.iter().map(i64::to_string)).join(","))
    }

    /// `running` is of the snapshot in which the rows up to `last` were read.
    pub(crate) fn advance(&mut self, last: Option<i64>, mut running: Vec<i64>) {
        self.position = self.position.max(last.unwrap_or(0));
        running.retain(|&id| id <= self.position >> ROW_BITS);
        self.running = running;
    }
}
