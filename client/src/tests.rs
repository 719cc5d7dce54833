//! The connection and the client against scripted peers.

use std::io;

use flushline_wire::{frame, request, response};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiVersionsResponse, FetchRequest, MetadataRequest, MetadataResponse,
};
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::net::TcpListener;

use super::*;

/// Runs a script at the far end of each stream that it dials.
struct Peer<F>(F);

impl<F: Fn(DuplexStream) -> S, S: Future<Output = ()> + Send + 'static> Dial for Peer<F> {
    type Stream = Box<dyn Stream>;

    async fn dial(&self, _: &str) -> io::Result<Self::Stream> {
        let (near, far) = tokio::io::duplex(64);
        tokio::spawn(self.0(far));
        Ok(Box::new(near))
    }
}

async fn next_request(stream: &mut impl Stream) -> request::Preamble {
    request::peek(&frame::read(stream, 1000).await.unwrap().unwrap()).unwrap()
}

/// Advertises Metadata up to version 7, and nothing else.
async fn shake_hands(stream: &mut impl Stream) {
    let id = next_request(stream).await.correlation_id;
    let metadata = ApiVersion::default().with_api_key(3).with_max_version(7);
    let versions = ApiVersionsResponse::default().with_api_keys(vec![metadata]);
    stream.write_all(&response::encode(id, 0, &versions).unwrap()).await.unwrap();
}

#[tokio::test]
async fn requests_are_pipelined_at_the_common_version_until_the_peer_closes() {
    let peer = Peer(|mut stream: DuplexStream| async move {
        shake_hands(&mut stream).await;
        let mut requests = Vec::new();
        for _ in 0..4 {
            requests.push(next_request(&mut stream).await);
        }
        for (turn, asked) in (0..3).zip(requests) {
            assert_eq!(asked.version, 7);
            let answer = MetadataResponse::default().with_controller_id(turn.into());
            let answer = response::encode(asked.correlation_id, 7, &answer).unwrap();
            stream.write_all(&answer).await.unwrap();
        }
    });
    let connection = Connection::open(&peer, "peer:1", DEFAULT_TIMEOUT).await.unwrap();
    assert!(matches!(connection.version::<FetchRequest>(), Err(ClientError::Unsupported { .. })));

    let mut answers: Vec<_> =
        (0..4).map(|_| connection.send(&MetadataRequest::default())).collect();
    let unanswered = answers.pop().unwrap().await.unwrap_err();
    assert_eq!(unanswered.to_string(), "lost the connection to peer:1: it closed the connection");
    for (turn, answer) in (0..).zip(answers) {
        assert_eq!(answer.await.unwrap().controller_id.0, turn);
    }
    assert!(connection.is_closed());
}

#[tokio::test]
async fn silent_broker_times_out_and_closes_the_connection() {
    let peer = Peer(|mut stream: DuplexStream| async move {
        shake_hands(&mut stream).await;
        std::future::pending().await
    });
    let connection = Connection::open(&peer, "peer:1", Duration::from_millis(500)).await.unwrap();
    let answer = connection.send(&MetadataRequest::default()).await;
    assert!(matches!(answer, Err(ClientError::TimedOut { .. })));
    assert!(connection.is_closed());
}

#[tokio::test]
async fn other_protocols_are_named_as_not_kafka() {
    for greeting in [
        &b"HTTP/1.1 400 Bad Request\r\n\r\n"[..],
        b"SSH-2.0-OpenSSH_9.2\r\n",
        b"\x15\x03\x03\x00\x02\x02\x50",
        b"\0\0\0\x0a\0\0\0\0\0\0\x7f\xff\xff\xff",
        b"",
    ] {
        let peer = Peer(|mut stream: DuplexStream| async move {
            next_request(&mut stream).await;
            stream.write_all(greeting).await.unwrap();
        });
        let opened = Connection::open(&peer, "peer:1", DEFAULT_TIMEOUT).await;
        assert!(matches!(opened, Err(ClientError::NotKafka { .. })), "{greeting:?}");
    }
}

#[tokio::test]
async fn broken_handshake_is_final_only_for_a_client_that_never_got_in() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let other_listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let [a, b] = [&listener, &other_listener].map(|it| it.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        drop(listener.accept().await.unwrap());
        shake_hands(&mut listener.accept().await.unwrap().0).await;
        drop(other_listener.accept().await.unwrap());
    });
    let mut client = Client::new("", Dialer::default());
    assert!(!client.connection(&a).await.err().unwrap().is_retriable());
    client.connection(&a).await.unwrap();
    assert!(client.connection(&b).await.err().unwrap().is_retriable());
}
