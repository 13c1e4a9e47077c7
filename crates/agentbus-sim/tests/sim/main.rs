//! Tests simulations through the public API.

mod blocks;
mod checkpoints;
mod context;
mod deadlines;
mod economy;
mod environment;
mod folders;
mod formats;
mod memory;
mod population;
mod questions;
mod repeating;
mod replay;
mod report;
mod steps;
mod support;
mod surveyjs;
mod town;
mod traffic;
