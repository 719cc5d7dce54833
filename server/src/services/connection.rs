//! The state that the requests of one connection share. It lives on one core.

use std::cell::{Cell, RefCell, RefMut};
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Notify;

use super::principal::Principal;
use super::produce_order::ProduceOrder;
use crate::config::{Endpoint, ListenerRole};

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
    is_closing: Cell<bool>,
    closing: Notify,
    produce_order: RefCell<ProduceOrder>,
}

impl Connection {
    /// `principal` is the user that the client's certificate names, or the anonymous one.
    pub(crate) fn new(info: ConnectionInfo, principal: Principal) -> Self {
        let (is_closing, closing, produce_order) = Default::default();
        Self { info, principal, is_closing, closing, produce_order }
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

    pub(super) fn produce_order(&self) -> RefMut<'_, ProduceOrder> {
        self.produce_order.borrow_mut()
    }
}
