//! The two agents. Neither names the other: they meet on the default topic.
//!
//! Only one message is ever under way, so a seed gives the same run on either runtime. They narrate
//! with `writeln!`, which fails where `println!` would panic, so a closed pipe just ends the run.

use std::collections::HashSet;
use std::io::{Write, stdout};

use agentbus::prelude::*;

use crate::prime::is_prime;

#[derive(Clone, Message)]
pub(crate) struct NumberWanted;

#[derive(Clone, Message)]
struct Number(u64);

pub(crate) struct Generator {
    max: u64,
    random: fastrand::Rng,
}

#[agent(default_subscription)]
impl Generator {
    pub(crate) fn new(max: u64, seed: u64) -> Self {
        Self { max, random: fastrand::Rng::with_seed(seed) }
    }

    #[handler]
    async fn draw(&mut self, _: NumberWanted, ctx: &Context) -> Result<()> {
        let n = self.random.u64(1..=self.max);
        writeln!(stdout(), "generator: drew {n}")?;
        ctx.publish(Number(n), DefaultTopic).await
    }
}

pub(crate) struct Checker {
    wanted: usize,
    primes: Vec<u64>,
    seen: HashSet<u64>,
}

#[agent(default_subscription)]
impl Checker {
    pub(crate) fn new(wanted: usize) -> Self {
        Self { wanted, primes: Vec::new(), seen: HashSet::new() }
    }

    /// In the order in which they were found.
    pub(crate) fn primes(&self) -> &[u64] {
        &self.primes
    }

    #[handler]
    async fn check(&mut self, Number(n): Number, ctx: &Context) -> Result<()> {
        let verdict = if !is_prime(n) {
            "not prime".to_owned()
        } else if self.seen.insert(n) {
            self.primes.push(n);
            format!("prime, kept ({} of {})", self.primes.len(), self.wanted)
        } else {
            "prime, but already kept".to_owned()
        };
        writeln!(stdout(), "checker:   {n} is {verdict}")?;
        if self.primes.len() < self.wanted {
            ctx.publish(NumberWanted, DefaultTopic).await?;
        }
        Ok(())
    }
}
