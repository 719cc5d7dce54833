//! The group and transaction coordinators, and the runtime that keeps their state in internal
//! topics.
//!
//! Imports go one way: `transactions > groups > runtime`.

pub(crate) mod groups;
pub(crate) mod runtime;
pub(crate) mod transactions;
