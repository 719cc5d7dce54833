//! The one Kafka client: for the command line, the benchmarks, tests and other brokers.
//!
//! - A [`Connection`] pipelines requests to one broker, and [`admin`] has the calls that any broker
//!   answers.
//! - A [`Client`] finds partition leaders and group coordinators, and keeps a connection to each.
//! - A [`Producer`] writes to a topic, a [`Reader`] reads from one, and a [`GroupMember`] commits
//!   the offsets of a group.
//!
//! All need a tokio runtime. Most calls return a boxed [`Call`], because the body of an `async fn`
//! is compiled again in each codegen unit that awaits it. Sending on a [`Connection`] is not boxed.

pub mod admin;
mod backoff;
mod client;
mod connection;
mod dialer;
mod error;
mod groups;
mod login;
mod member;
mod producer;
mod reader;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use backoff::Backoff;
pub use client::{Client, OffsetSpec, Topic};
pub use connection::Connection;
pub use dialer::{Dial, Dialer, Stream};
pub use error::ClientError;
use futures::future::LocalBoxFuture;
pub use groups::ByPartition;
use kafka_protocol::protocol::StrBytes;
pub use login::Login;
pub use member::GroupMember;
pub use producer::Producer;
pub use reader::{Fetched, Reader};

/// How long to wait for an answer unless told otherwise; Kafka's `request.timeout.ms`.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// [`DEFAULT_TIMEOUT`], for a request's `timeout_ms`.
pub const DEFAULT_TIMEOUT_MS: i32 = DEFAULT_TIMEOUT.as_millis() as i32;

/// One or more requests and their answers. Nothing is sent until it is polled.
pub type Call<'a, T> = LocalBoxFuture<'a, Result<T, ClientError>>;

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}
