//! Serves the connections that are assigned to one core, each in its listener's protocol.
//!
//! A connection counts against the connection limits until its last reply is written.

use std::rc::Rc;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use crate::node::lifecycle::{NodeState, Phase};
use crate::node::listener::{Accepted, Protocol, Stream};
use crate::security::Authenticator;
use crate::services::{Connection, Services};
use crate::{http, kafka};

pub(crate) async fn take_connections(
    shared: Arc<NodeState>,
    services: Rc<Services>,
    mut accepted: mpsc::UnboundedReceiver<Accepted>,
) {
    while let Some(next) = accepted.recv().await {
        let Accepted { stream, protocol, authenticator, info, principal, slot } = next;
        let (shared, services) = (shared.clone(), services.clone());
        spawn_local(async move {
            let connection = Connection::new(info, principal);
            let stop = shared.reached(Phase::Draining);
            match stream {
                Stream::Plain(socket) => {
                    if let Ok(mut socket) = TcpStream::from_std(socket) {
                        let halves = socket.split();
                        serve(protocol, halves, &services, connection, &authenticator, stop).await;
                    }
                }
                Stream::Tls(mut stream) => {
                    if stream.get_mut().0.move_here().is_ok() {
                        let halves = tokio::io::split(stream);
                        Box::pin(serve(
                            protocol,
                            halves,
                            &services,
                            connection,
                            &authenticator,
                            stop,
                        ))
                        .await;
                    }
                }
            }
            drop(slot);
        });
    }
}

async fn serve(
    protocol: Protocol,
    (input, output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    services: &Services,
    connection: Connection,
    authenticator: &Authenticator,
    stop: impl Future<Output = ()>,
) {
    match protocol {
        Protocol::Kafka => {
            kafka::serve(input, output, services, connection, authenticator, stop).await
        }
        Protocol::Http => {
            let stream = tokio::io::join(input, output);
            Box::pin(http::serve(stream, services, &connection, authenticator, stop)).await;
        }
    }
}
