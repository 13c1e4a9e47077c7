//! Tests of the public API, on real folders and scripts and a scripted model.

mod files;
mod formats;
mod hosting;
mod memory;
mod react;
#[cfg(unix)]
mod scripts;
mod skills;
mod support;
mod todos;
mod traces;
mod workspaces;
