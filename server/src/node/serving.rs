//! Serves the connections that are assigned to one core, each in its listener's protocol, and hands
//! on those that move to another core.
//!
//! A connection counts against the connection limits until its last reply is written.

use std::rc::Rc;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use crate::node::lifecycle::{NodeState, Phase};
use crate::node::listener::{Accepted, Client, CoreQueues, Protocol, Stream};
use crate::services::Services;
use crate::{http, kafka};

pub(crate) async fn take_connections(
    shared: Arc<NodeState>,
    services: Rc<Services>,
    mut accepted: mpsc::UnboundedReceiver<Accepted>,
    cores: CoreQueues,
) {
    while let Some(Accepted { stream, mut client }) = accepted.recv().await {
        let (shared, services, cores) = (shared.clone(), services.clone(), cores.clone());
        spawn_local(async move {
            let stop = shared.reached(Phase::Draining);
            let stream = match stream {
                Stream::Plain(socket) => {
                    let Ok(mut socket) = TcpStream::from_std(socket) else { return };
                    serve(socket.split(), &services, &mut client, stop).await;
                    let Ok(socket) = socket.into_std() else { return };
                    Stream::Plain(socket)
                }
                Stream::Tls(mut stream) => {
                    if stream.get_mut().0.move_here().is_err() {
                        return;
                    }
                    let halves = tokio::io::split(&mut *stream);
                    Box::pin(serve(halves, &services, &mut client, stop)).await;
                    Stream::Tls(stream)
                }
            };
            if client.paused.is_some() {
                services.metrics().connections_moved_total.increment(1);
                cores.send(Accepted { stream, client });
            }
        });
    }
}

/// Leaves `client.paused` set if the connection goes on at another core.
async fn serve(
    (input, output): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    services: &Services,
    client: &mut Client,
    stop: impl Future<Output = ()>,
) {
    let Client { protocol, authenticator, connection, core, paused, .. } = client;
    match protocol {
        Protocol::Kafka => {
            let (halves, resumed) = ((input, output), paused.take());
            *paused =
                kafka::serve(halves, services, connection, authenticator, core, resumed, stop)
                    .await;
        }
        Protocol::Http => {
            let stream = tokio::io::join(input, output);
            Box::pin(http::serve(stream, services, connection, authenticator, stop)).await;
        }
    }
}
