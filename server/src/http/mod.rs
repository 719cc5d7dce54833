//! The HTTP API. This module only translates between HTTP and [`crate::services`].
//!
//! A posted record travels `connection -> routes -> ingest -> body -> lines | json | confluent ->
//! record_sink`, and from there into the services' record accumulator.

mod body;
mod call;
mod confluent;
mod connection;
mod cursor;
mod failure;
mod ingest;
mod jackson;
mod json;
mod json_syntax;
mod lines;
mod login;
mod media;
#[cfg(test)]
mod openapi;
mod parameters;
mod read;
mod record_sink;
mod reply;
mod routes;
mod time_slice;
mod topics;

pub(crate) use connection::serve;
