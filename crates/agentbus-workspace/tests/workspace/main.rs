//! Tests of the public API, on real folders and scripts and a scripted model.

mod files;
mod forks;
mod formats;
mod hosting;
mod memory;
mod parts;
mod react;
mod real;
#[cfg(target_os = "linux")]
mod sandbox;
#[cfg(target_os = "linux")]
mod scripts;
mod skills;
mod support;
mod todos;
mod traces;
mod workspaces;
