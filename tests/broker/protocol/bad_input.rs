//! Bad input gets an error code or a closed connection, harms nobody else and stores nothing.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use bytes::Bytes;
use flushline_records::batch::{BatchBuilder, Codec};
use flushline_wire::request;
use kafka_protocol::ResponseError::*;

use crate::harness::*;

/// Runs `send_bad_input` on a broker with the empty topic `t`. Another connection must go on
/// working.
fn beside_a_healthy_client(send_bad_input: impl FnOnce(&Broker)) {
    let mut broker = Broker::new().started();
    let healthy = broker.client();
    healthy.create_topic("t", 1, &[]);
    send_bad_input(&broker);
    assert_eq!(healthy.topics(), ["t"]);
    assert_eq!(healthy.produce("t", 0, batch(&["first"])), Ok(0));
    broker.stop();
}

fn send(broker: &Broker, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(broker.address()).unwrap();
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

#[track_caller]
fn assert_closed_unanswered(mut stream: TcpStream, what: &str) {
    let read = stream.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(read, Ok(0) | Err(ErrorKind::ConnectionReset)), "{what}: {read:?}");
}

/// A frame with a header that has no client id.
fn frame(api: i16, version: i16, body: &[u8]) -> Vec<u8> {
    let length = (10 + body.len() as u32).to_be_bytes();
    [&length[..], &api.to_be_bytes(), &version.to_be_bytes(), b"\0\0\0\x01\xff\xff", body].concat()
}

#[test]
fn nonsensical_or_oversized_frame_closes_its_connection() {
    let frames = [
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("TLS", b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03\x00".to_vec()),
        ("an empty frame", vec![0; 4]),
        ("a one-byte frame", vec![0, 0, 0, 1, 0]),
        ("a negative length", vec![0xff; 4]),
        ("2 GiB", vec![0x7f, 0xff, 0xff, 0xff]),
        ("one byte too many", 104_857_601_u32.to_be_bytes().to_vec()),
        ("an unknown API", frame(9999, 0, &[])),
        ("a future Metadata", frame(3, 99, &[0; 4])),
        ("Produce 2", frame(0, 2, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0])),
        ("no body", frame(1, 4, &[])),
    ];
    beside_a_healthy_client(|broker| {
        for (what, bytes) in &frames {
            assert_closed_unanswered(send(broker, bytes), what);
        }
    });
}

#[test]
fn false_array_count_closes_its_connection() {
    let nested = b"\xff\xff\0\x01\0\0\0\0\0\0\0\x01\0\x01t\x7f\xff\xff\xff";
    let frames = [
        ("Metadata's topics", frame(3, 1, b"\x7f\xff\xff\xff")),
        ("a compact count", frame(3, 9, b"\0\xff\xff\xff\xff\x07")),
        ("CreateTopics' topics", frame(19, 2, b"\x7f\xff\xff\xff")),
        ("Produce's partitions", frame(0, 3, nested)),
    ];
    beside_a_healthy_client(|broker| {
        for (what, bytes) in &frames {
            assert_closed_unanswered(send(broker, bytes), what);
        }
    });
}

#[test]
fn produce_request_cut_short_anywhere_stores_nothing() {
    let whole = request::encode(1, 9, &produce_request("t", [(0, batch(&["cut"]))])).unwrap();
    beside_a_healthy_client(|broker| {
        for len in 4..whole.len() {
            let stream = send(broker, &whole[..len]);
            stream.shutdown(Shutdown::Write).unwrap();
            assert_closed_unanswered(stream, &format!("a stream of {len} bytes"));
            let short = [&(len as u32 - 4).to_be_bytes()[..], &whole[4..len]].concat();
            assert_closed_unanswered(send(broker, &short), &format!("a frame of {len} bytes"));
        }
    });
}

/// A good batch with `bytes` written over it at `position`, and the right CRC for that.
fn forged(position: usize, bytes: &[u8]) -> Bytes {
    let mut forged = batch(&["a", "b"]).to_vec();
    forged[position..][..bytes.len()].copy_from_slice(bytes);
    let crc = crc32c::crc32c(&forged[21..]);
    forged[17..21].copy_from_slice(&crc.to_be_bytes());
    forged.into()
}

#[test]
fn bad_batch_gets_its_error_code() {
    let good = batch(&["a", "b"]);
    let mut flipped = good.to_vec();
    flipped[good.len() - 2] ^= 1;
    let batches = [
        ("a bad CRC", flipped.into(), CorruptMessage),
        ("a missing end", good.slice(..good.len() - 1), CorruptMessage),
        ("a false record count", forged(57, &i32::MAX.to_be_bytes()), InvalidRecord),
        ("an unknown codec", forged(22, &[7]), UnsupportedCompressionType),
        ("plain records marked as gzip", forged(22, &[1]), CorruptMessage),
        ("a control batch", forged(22, &[0x20]), InvalidRecord),
        ("too many bytes", batch(&[noise(1, 1 << 20), noise(2, 1)]), MessageTooLarge),
    ];
    beside_a_healthy_client(|broker| {
        let client = broker.client();
        for (what, batch, error) in batches {
            assert_eq!(client.produce("t", 0, batch), Err(error), "{what}");
        }
        for (topic, partition) in [("t", 1), ("t", -1), ("absent", 0)] {
            assert_eq!(
                client.produce(topic, partition, good.clone()),
                Err(UnknownTopicOrPartition)
            );
        }
        let response = client.call(&produce_request("t", [(0, good)]).with_acks(2));
        assert_eq!(produced(&response), [Err(InvalidRequiredAcks)]);
    });
}

#[test]
fn decompression_bomb_is_refused() {
    let zeros = vec![0; 64 << 20];
    beside_a_healthy_client(|broker| {
        // Snappy cannot shrink that much into a batch of the size that a topic takes.
        for codec in [Codec::Gzip, Codec::Lz4, Codec::Zstd] {
            let bomb = batch_of(BatchBuilder::new(codec), &[&zeros]);
            assert!(bomb.len() < 1 << 20);
            assert_eq!(broker.client().produce("t", 0, bomb), Err(MessageTooLarge), "{codec:?}");
        }
    });
}

#[test]
fn refused_batch_without_acknowledgements_closes_its_connection() {
    let request = produce_request("t", [(0, forged(22, &[7]))]).with_acks(0);
    let frame = request::encode(1, 9, &request).unwrap();
    beside_a_healthy_client(|broker| assert_closed_unanswered(send(broker, &frame), "acks=0"));
}

#[test]
fn topic_name_never_escapes_the_data_directory() {
    beside_a_healthy_client(|broker| {
        let (client, absolute) = (broker.client(), broker.scratch().join("escaped"));
        let odd = ["", ".", "..", "../../escaped", "a/b", "a\0b", "a b", "é", &"x".repeat(250)];
        for name in odd.into_iter().chain(absolute.to_str()) {
            let created = client.call(&create_request(name, 1, &[])).topics[0].error_code;
            let described = client.call(&metadata_request(name)).topics[0].error_code;
            assert_eq!([created, described], [InvalidTopicException.code(); 2], "{name:?}");
        }
        let beside = std::fs::read_dir(broker.scratch()).unwrap();
        let mut beside: Vec<_> = beside.map(|entry| entry.unwrap().file_name()).collect();
        beside.sort();
        assert_eq!(beside, ["data", "stderr", "stdout"]);
    });
}
