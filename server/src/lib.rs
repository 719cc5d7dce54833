//! The Flushline broker.
//!
//! A record travels `kafka | http -> services -> replica -> store`. `docs/architecture.md` states
//! the order in which the modules may import each other, and a test holds them to it.

mod api_error;
mod cluster;
mod config;
mod coordinator;
mod http;
mod kafka;
mod metrics;
mod node;
mod quota;
mod replica;
mod rules;
mod security;
mod services;
#[cfg(test)]
mod simulation;

pub use config::{Machine, Settings, SettingsError, Sources};
pub use node::doctor::Checkup;
pub use node::error::ServeError;
pub use node::{Started, check, run};
