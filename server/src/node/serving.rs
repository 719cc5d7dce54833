//! Serves the connections that are dealt to one core, each in its listener's protocol.
//!
//! A connection keeps its place until its last reply is written.

use std::rc::Rc;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use crate::node::lifecycle::{Phase, Shared};
use crate::node::listener::{Accepted, Protocol, Stream};
use crate::security::Authenticator;
use crate::services::{Broker, Session};
use crate::{http, kafka};

pub(crate) async fn take_connections(
    shared: Arc<Shared>,
    broker: Rc<Broker>,
    mut accepted: mpsc::UnboundedReceiver<Accepted>,
) {
    while let Some(Accepted { stream, protocol, gate, caller, user, place }) = accepted.recv().await
    {
        let (shared, session) = (shared.clone(), Session::new(broker.clone(), caller));
        user.into_iter().for_each(|user| session.identify(&user));
        spawn_local(async move {
            let stop = shared.reached(Phase::Draining);
            match stream {
                Stream::Plain(socket) => {
                    if let Ok(mut socket) = TcpStream::from_std(socket) {
                        serve(protocol, socket.split(), session, &gate, stop).await;
                    }
                }
                Stream::Tls(mut stream) => {
                    if stream.get_mut().0.move_here().is_ok() {
                        Box::pin(serve(protocol, tokio::io::split(stream), session, &gate, stop))
                            .await;
                    }
                }
            }
            drop(place);
        });
    }
}

async fn serve(
    protocol: Protocol,
    (input, output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    session: Rc<Session>,
    gate: &Authenticator,
    stop: impl Future<Output = ()>,
) {
    match protocol {
        Protocol::Kafka => kafka::serve(input, output, session, gate, stop).await,
        Protocol::Http => {
            Box::pin(http::serve(tokio::io::join(input, output), &session, gate, stop)).await;
        }
    }
}
