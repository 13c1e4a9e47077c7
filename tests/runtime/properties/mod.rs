//! Random traffic over random topologies, checked against a record of all that happened.
//!
//! A failure prints its seed. `AGENTBUS_SEED=n` runs that seed alone, and `AGENTBUS_SEEDS=n` runs
//! that many in place of the usual number.

mod record;
mod world;

use std::ops::Range;

use crate::support::{Flavor, Host, Setup};

fn seeds() -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    match number("AGENTBUS_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("AGENTBUS_SEEDS").unwrap_or(40),
    }
}

fn check(setup: fn(u64) -> Setup, with_interventions: bool) {
    for seed in seeds() {
        println!("seed {seed}");
        setup(seed).run(async move |setup| world::run(setup, seed, with_interventions).await);
    }
}

fn single(seed: u64) -> Setup {
    Setup(Flavor::Single, if seed.is_multiple_of(2) { Host::Paused } else { Host::Threads })
}

fn multi(_: u64) -> Setup {
    Setup(Flavor::Multi, Host::Threads)
}

fn shuffled(seed: u64) -> Setup {
    Setup(Flavor::Shuffled(seed), Host::Paused)
}

#[test]
fn guarantees_hold_single_threaded() {
    check(single, false);
}

#[test]
fn guarantees_hold_single_threaded_with_interventions() {
    check(single, true);
}

#[test]
fn guarantees_hold_multi_threaded() {
    check(multi, false);
}

#[test]
fn guarantees_hold_multi_threaded_with_interventions() {
    check(multi, true);
}

#[test]
fn guarantees_hold_shuffled() {
    check(shuffled, false);
}

#[test]
fn guarantees_hold_shuffled_with_interventions() {
    check(shuffled, true);
}
