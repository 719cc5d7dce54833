//! The real transport: each link is one connection of the Kafka client.
//!
//! A connection is reused only while every call on it gets its response, because a missing response
//! would block all later ones.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use flushline_client::{ClientError, Connection, Dial};
use flushline_wire::peer::{self, PeerRequest, PeerResponse};
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::error::Unreachable;
use super::message::Message;
use super::transport::{Link, Service, Transport};
use crate::config::ListenerRole;

/// No call waits longer, whatever its own timeout.
const CALL_TIME_MAX: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct Sockets<D> {
    controllers: Rc<D>,
    brokers: Rc<D>,
}

impl<D> Sockets<D> {
    /// Takes a dialer for each [`ListenerRole`].
    pub(crate) fn new(controllers: D, brokers: D) -> Self {
        Self { controllers: Rc::new(controllers), brokers: Rc::new(brokers) }
    }
}

impl<D: Dial + 'static> Transport for Sockets<D> {
    fn link(&self, role: ListenerRole, address: &str) -> Rc<dyn Link> {
        let dial = match role {
            ListenerRole::Controller => self.controllers.clone(),
            ListenerRole::Broker => self.brokers.clone(),
        };
        let (address, connecting, current) =
            (address.to_owned(), Mutex::new(()), RefCell::new(None));
        Rc::new(Rc::new(Socket { dial, address, connecting, current }))
    }
}

struct Socket<D> {
    dial: Rc<D>,
    address: String,
    /// Keeps calls in order while one of them connects.
    connecting: Mutex<()>,
    current: RefCell<Option<Rc<Connection>>>,
}

impl<D: Dial> Socket<D> {
    async fn connection(&self) -> Result<Rc<Connection>, Unreachable> {
        let _guard = self.connecting.lock().await;
        if let Some(open) = self.current.borrow().as_ref().filter(|known| !known.is_closed()) {
            return Ok(open.clone());
        }
        match Connection::open(&*self.dial, &self.address, CALL_TIME_MAX).await {
            Ok(opened) => Ok(self.current.borrow_mut().insert(Rc::new(opened)).clone()),
            Err(error) => Err(match &error {
                ClientError::Connect { cause, .. }
                    if cause.kind() == ErrorKind::ConnectionRefused =>
                {
                    Unreachable::Refused(error.to_string())
                }
                _ => Unreachable::NotSent(error.to_string()),
            }),
        }
    }

    async fn call(&self, request: PeerRequest, timeout: Duration) -> Result<Message, Unreachable> {
        let deadline = Instant::now() + timeout.min(CALL_TIME_MAX);
        let silence = || format!("{} did not answer within {timeout:?}", self.address);
        let connection = timeout_at(deadline, self.connection()).await;
        let connection = connection.map_err(|_| Unreachable::NotSent(silence()))??;

        let answer = connection.send_version(peer::VERSION, &request);
        drop(request);
        let mut pending = PendingResponse { current: &self.current, connection: Some(connection) };
        match timeout_at(deadline, answer).await {
            Ok(Ok(PeerResponse { head, records })) => {
                pending.connection = None;
                Ok(Message { head, records })
            }
            Ok(Err(error @ ClientError::Backlogged { .. })) => {
                Err(Unreachable::NotSent(error.to_string()))
            }
            Ok(Err(ClientError::Wire(error))) => Err(Unreachable::Garbled(error.to_string())),
            Ok(Err(error)) => Err(Unreachable::Lost(error.to_string())),
            Err(_) => Err(Unreachable::Lost(silence())),
        }
    }
}

impl<D: Dial + 'static> Link for Rc<Socket<D>> {
    fn call(
        &self,
        service: Service,
        Message { head, records }: Message,
        timeout: Duration,
    ) -> LocalBoxFuture<'static, Result<Message, Unreachable>> {
        let (socket, request) =
            (self.clone(), PeerRequest { service: service as i8, head, records });
        async move { Socket::call(&socket, request, timeout).await }.boxed_local()
    }
}

/// Retires the connection if the caller stops waiting before the response arrives.
struct PendingResponse<'a> {
    current: &'a RefCell<Option<Rc<Connection>>>,
    connection: Option<Rc<Connection>>,
}

impl Drop for PendingResponse<'_> {
    fn drop(&mut self) {
        if let Some(abandoned) = &self.connection {
            self.current.borrow_mut().take_if(|current| Rc::ptr_eq(current, abandoned));
        }
    }
}

#[cfg(test)]
mod tests {
    use flushline_client::Dialer;
    use flushline_wire::{frame, request, response};
    use kafka_protocol::messages::ApiVersionsResponse;
    use tokio::net::{TcpListener, TcpSocket, TcpStream};

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    /// Answers with its number and the records that it got, and never answers the controller's
    /// calls.
    async fn echo(mut stream: TcpStream, number: u32) {
        while let Ok(Some(frame)) = frame::read(&mut stream, 1 << 20).await {
            let id = request::peek(&frame).unwrap().correlation_id;
            let chunks = match request::decode::<PeerRequest>(frame) {
                Ok((_, asked))
                    if Service::from_code(asked.service) == Some(Service::Controller) =>
                {
                    std::future::pending().await
                }
                Ok((_, PeerRequest { records, .. })) => {
                    let head = Message::encode(&number).head;
                    PeerResponse { head, records }.encode_chunks(id).unwrap()
                }
                Err(_) => vec![response::encode(id, 0, &ApiVersionsResponse::default()).unwrap()],
            };
            frame::write(&mut stream, &chunks).await.unwrap();
        }
    }

    async fn serve(listener: TcpListener) {
        for number in 1.. {
            tokio::spawn(echo(listener.accept().await.unwrap().0, number));
        }
    }

    #[tokio::test]
    async fn link_keeps_one_connection_and_dials_again_after_a_refusal_or_a_timeout() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let link =
            Sockets::new(Dialer::default(), Dialer::default()).link(ListenerRole::Broker, &address);
        let records = vec![vec![7; 5000].into(), "small".into()];
        let request = Message::encode(&()).with_records(records.clone());
        let call = |service, timeout| link.call(service, request.clone(), timeout);
        assert!(matches!(call(Service::Quorum, LONG).await, Err(Unreachable::Refused(_))));

        tokio::spawn(serve(socket.listen(8).unwrap()));
        let (first, second) =
            tokio::join!(call(Service::Quorum, LONG), call(Service::Broker, LONG));
        for answer in [first.unwrap(), second.unwrap()] {
            assert_eq!((answer.decode::<u32>().unwrap(), &answer.records), (1, &records));
        }

        let ignored = call(Service::Controller, Duration::from_millis(20)).await;
        assert!(matches!(ignored, Err(Unreachable::Lost(_))));
        assert_eq!(call(Service::Quorum, LONG).await.unwrap().decode::<u32>().unwrap(), 2);
    }
}
