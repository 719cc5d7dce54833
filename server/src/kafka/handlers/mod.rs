//! One file for each family of APIs.
//!
//! A handler is a function from the services, a [`Request`](crate::services::Request) and a decoded
//! body to a response. Its row in the table of APIs says when it runs.

pub(super) mod acls;
pub(super) mod cluster;
pub(super) mod configs;
pub(super) mod coordinator;
pub(super) mod fetch;
mod fields;
pub(super) mod groups;
pub(super) mod logs;
pub(super) mod metadata;
pub(super) mod offsets;
pub(super) mod peer;
pub(super) mod produce;
pub(super) mod quotas;
pub(super) mod sasl;
pub(super) mod topics;
pub(super) mod transactions;
pub(super) mod users;
