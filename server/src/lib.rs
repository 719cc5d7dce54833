//! The Flushline broker.
//!
//! A record travels `kafka | http -> broker -> cores -> partition -> store`. Imports point only down
//! this list:
//!
//! - `node`, `thread`, `serving`, `runtime`, `ports`, `listener`, `places`, `monitor`, `open_files`,
//!   `mount`, `doctor`: wiring, threads and sockets
//! - `kafka`, `http`: translation between the wire and the broker's calls
//! - `broker`: produce, fetch and administration, in no protocol's terms
//! - `transactions`, `groups`: the coordinators, which live on internal topics through `shards`
//! - `replication`: followers' pulls, and the in-sync sets
//! - `cores`: routing, and each core's loops
//! - `partition`: the flush window, the high watermark and their waiters
//! - `controller`: registration, fencing and elections, and the way to change metadata
//! - `quorum`: agreeing on metadata, through openraft
//! - `security`: TLS and logins
//! - `peers`: how nodes call each other
//! - `metadata`, `settings`, `metrics`, `memory`, `refusal`, `rules`

mod broker;
mod controller;
mod cores;
mod doctor;
mod error;
mod groups;
mod http;
mod kafka;
mod listener;
mod memory;
mod metadata;
mod metrics;
mod monitor;
mod mount;
mod node;
mod open_files;
mod partition;
mod peers;
mod places;
mod ports;
mod quorum;
mod refusal;
mod replication;
mod rules;
mod runtime;
mod security;
mod serving;
mod settings;
mod shards;
#[cfg(test)]
mod simulation;
mod thread;
mod transactions;

pub use doctor::Checkup;
pub use error::ServeError;
pub use node::{Started, check, run};
pub use settings::{Machine, Settings, SettingsError, Sources};
