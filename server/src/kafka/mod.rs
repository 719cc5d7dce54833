//! Kafka's protocol. This module only translates between the wire and [`crate::services`].
//!
//! A request travels `connection -> frames -> api -> dispatch -> handlers`. `api` has the table of
//! APIs, and `dispatch` explains when a handler runs.

mod api;
mod close_reason;
mod connection;
mod dispatch;
mod error_codes;
mod error_metrics;
mod frames;
mod handlers;
mod login;
mod response;

pub(crate) use connection::{Paused, serve};
pub(crate) use error_metrics::describe_errors;
