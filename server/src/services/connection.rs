//! The state that the requests of one connection share. It is on one core at a time.

use std::cell::{Cell, RefCell, RefMut};
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Notify;

use super::core_votes::CoreVotes;
use super::principal::Principal;
use super::produce_order::ProduceOrder;
use crate::config::{Endpoint, ListenerRole};
use crate::quota::connections::ConnectionPermit;

/// What is known of a connection when it is accepted.
pub(crate) struct ConnectionInfo {
    pub(crate) client_address: SocketAddr,
    /// The address at which the client reaches this broker.
    pub(crate) advertised: Endpoint,
    /// The listener's name. The client is told of the other brokers' listeners of that name.
    pub(crate) listener: Arc<str>,
    /// Set if other nodes may call at this listener.
    pub(crate) role: Option<ListenerRole>,
}

pub(crate) struct Connection {
    info: ConnectionInfo,
    principal: Principal,
    /// Counts the connection against the limits, until it is dropped.
    permit: Option<ConnectionPermit>,
    is_closing: Cell<bool>,
    closing: Notify,
    produce_order: RefCell<ProduceOrder>,
    core_votes: RefCell<CoreVotes>,
}

impl Connection {
    /// `principal` is the user that the client's certificate names, or the anonymous one.
    pub(crate) fn new(info: ConnectionInfo, principal: Principal) -> Self {
        let (is_closing, closing, produce_order, core_votes) = Default::default();
        Self { info, principal, permit: None, is_closing, closing, produce_order, core_votes }
    }

    pub(crate) fn with_permit(self, permit: ConnectionPermit) -> Self {
        Self { permit: Some(permit), ..self }
    }

    /// Records an authorized call as a node. Such links are exempt from `max.connections.per.ip`.
    pub(crate) fn note_peer_call(&self) {
        if let Some(permit) = &self.permit {
            permit.release_address();
        }
    }

    pub(crate) fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    pub(crate) fn principal(&self) -> &Principal {
        &self.principal
    }

    /// Records a SASL login. Requests borrow the connection, so none can be in flight.
    pub(crate) fn log_in(&mut self, principal: Principal) {
        self.principal = principal;
    }

    /// No more requests will be read. Those that wait for records or for a rebalance stop waiting.
    pub(crate) fn begin_closing(&self) {
        self.is_closing.set(true);
        self.closing.notify_waiters();
    }

    /// Waits for [`Self::begin_closing`].
    pub(super) async fn closing(&self) {
        if !self.is_closing.get() {
            self.closing.notified().await;
        }
    }

    /// Another core that has been getting most of the writes. Each such finding is given once.
    pub(crate) fn take_better_core(&self) -> Option<usize> {
        self.core_votes().take_winner()
    }

    pub(super) fn core_votes(&self) -> RefMut<'_, CoreVotes> {
        self.core_votes.borrow_mut()
    }

    pub(super) fn produce_order(&self) -> RefMut<'_, ProduceOrder> {
        self.produce_order.borrow_mut()
    }
}
