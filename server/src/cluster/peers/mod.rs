//! Calls between nodes. A `Transport` makes links, and a link carries messages.
//!
//! No code above this module opens a connection, so a whole cluster can run over a transport in
//! memory.

mod cluster_id;
mod error;
mod links;
mod message;
mod sockets;
mod transport;

pub(crate) use cluster_id::check_cluster_id;
pub(crate) use error::Unreachable;
pub(crate) use links::Links;
pub(crate) use message::Message;
pub(crate) use sockets::Sockets;
pub(crate) use transport::{Link, Service, Transport};
