//! Assembles a runtime from the router and its layers, and starts, stops, copies and closes it.

pub(crate) mod close;
pub(crate) mod control;
mod core;
mod image;
pub(crate) mod registration;
mod report;
pub(crate) mod restore;
pub(crate) mod snapshot;
mod status;
pub(crate) mod subscriptions;

pub(crate) use core::Core;

pub(crate) use image::Image;
pub use report::ShutdownReport;
pub use status::{BusyAgent, Status};
