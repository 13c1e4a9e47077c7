//! One agent for each item counts how many are left.

use agentbus::prelude::*;
use serde::{Deserialize, Serialize};

/// How many of each item the shop begins with.
const SUPPLY: u32 = 50;

/// Takes one, and says whether there was one.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Reserve", reply = bool)]
pub(crate) struct Reserve;

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "PutBack")]
pub(crate) struct PutBack;

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Left", reply = u32)]
pub(crate) struct Left;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Stock {
    taken: u32,
}

#[agent(state)]
impl Stock {
    #[handler]
    async fn reserve(&mut self, _: Reserve, _: &Context) -> Result<bool> {
        let has_one = self.taken < SUPPLY;
        self.taken += u32::from(has_one);
        Ok(has_one)
    }

    #[handler]
    async fn put_back(&mut self, _: PutBack, _: &Context) {
        self.taken -= 1;
    }

    #[handler(query)]
    async fn left(&self, _: Left, _: &Context) -> Result<u32> {
        Ok(SUPPLY - self.taken)
    }
}
