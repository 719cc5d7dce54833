//! The administrative calls.
//!
//! A call that changes anything catches up with the quorum first, and only then checks the client's
//! permission: see `Authorizer::authorize_change`.

mod access_change;
pub(super) mod acls;
pub(super) mod cluster;
pub(super) mod configs;
pub(super) mod internal_topics;
pub(super) mod limits;
pub(super) mod logs;
mod placement;
pub(super) mod proposal;
pub(super) mod topics;
pub(super) mod users;
