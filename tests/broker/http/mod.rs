//! HTTP ingest. What is posted is read back through Kafka's protocol.

mod bodies;
mod confluent;
mod durability;
mod forwarding;
mod limits;
mod reads;
mod syslog_ng;

use std::io::Write;

const NDJSON: &str = "Content-Type: application/x-ndjson";
const JSON: &str = "Content-Type: application/json";
const TEXT: &str = "Content-Type: text/plain";
const RAW: &str = "Content-Type: application/octet-stream";
const CHUNKED: &str = "Transfer-Encoding: chunked";
const GZIP: &str = "Content-Encoding: gzip";
const ZSTD: &str = "Content-Encoding: zstd";

fn compress(encoding: &str, plain: &[u8]) -> Vec<u8> {
    if encoding == ZSTD {
        return zstd::encode_all(plain, 3).unwrap();
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn chunked(body: &[u8], chunk_bytes: usize) -> Vec<u8> {
    let frame =
        |chunk: &[u8]| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
    body.chunks(chunk_bytes).chain([&[][..]]).flat_map(frame).collect()
}

/// JSON objects of many sizes, each unlike the others.
fn events(count: usize) -> Vec<String> {
    (0..count).map(|n| format!(r#"{{"n":{n},"text":"{}"}}"#, "é".repeat(n % 100))).collect()
}
