//! What `GET` shows.

use flushline_records::batch::{BatchBuilder, Codec};
use serde_json::json;

use super::*;
use crate::harness::*;

#[test]
fn topics_are_listed_and_described() {
    let broker = Broker::new().started();
    let mut http = broker.http();
    broker.client().create_topic("b", 2, &[("flush.ms", "50")]);
    http.post("/topics/a", &[TEXT], "1").ok();
    http.post("/topics/b?partition=1", &[TEXT], "1\n2").ok();
    assert_eq!(http.get("/topics").ok(), json!(["a", "b"]));
    let partitions = json!([
        {"partition": 0, "leader": 1, "beginning_offset": 0, "end_offset": 0},
        {"partition": 1, "leader": 1, "beginning_offset": 0, "end_offset": 2},
    ]);
    let topic = json!({"name": "b", "configs": {"flush.ms": "50"}, "partitions": partitions});
    assert_eq!(http.get("/topics/b/").ok(), topic);
    http.get("/topics/c").fails(404, &["no such topic"]);
    http.get("/topics/b/partitions/2/records").fails(404, &["no partition 2"]);
    http.get("/topics/b/partitions/1/records?offset=3").fails(400, &["from 0 to 2"]);
}

#[test]
fn any_record_can_be_read_from_the_middle_of_its_batch() {
    let broker = Broker::new().started();
    let mut batch = BatchBuilder::new(Codec::Lz4);
    batch.push(5, None, Some(b"first"), &[]);
    batch.push(6, Some(b"\"k\"\n"), Some(b"\xff"), &[(b"name", None)]);
    batch.push(7, None, None, &[]);
    broker.client().create_topic("t", 1, &[]);
    broker.client().produce("t", 0, batch.finish().bytes().clone()).unwrap();

    let record = json!({
        "offset": 1, "timestamp": 6, "key": "\"k\"\n", "value": {"base64": "/w=="},
        "headers": [["name", null]],
    });
    let page = |query| broker.http().get(&format!("/topics/t/partitions/0/records{query}")).ok();
    assert_eq!(
        page("?offset=1&limit=1"),
        json!({"records": [record], "next_offset": 2, "end_offset": 3})
    );
    assert_eq!(page("?offset=3"), json!({"records": [], "next_offset": 3, "end_offset": 3}));
    assert_eq!(page("")["records"].as_array().unwrap().len(), 3);
}

#[test]
fn pages_follow_each_other_with_no_gap() {
    let broker = Broker::new().started();
    let (mut http, values) = (broker.http(), events(20_000));
    http.post("/topics/t", &[NDJSON], values.join("\n")).ok();
    let (mut read, mut pages) = (Vec::new(), 0);
    while read.len() < values.len() {
        let path = format!("/topics/t/partitions/0/records?limit=1000000&offset={}", read.len());
        let page = http.get(&path).ok();
        read.extend(
            page["records"].as_array().unwrap().iter().map(|record| record["value"].clone()),
        );
        assert_eq!(page["next_offset"], read.len());
        pages += 1;
        assert!(pages < 20);
    }
    assert!(pages > 1 && read == values);
    broker.await_metric("memory_used_bytes{pool=\"responses\"}", |bytes| bytes == 0.0);
}

#[test]
fn record_that_would_outgrow_the_memory_for_replies_is_not_shown() {
    let broker = Broker::new().with("memory.budget.bytes", 32 << 20).started();
    broker.client().create_topic("t", 1, &[]);
    let zeros = batch_of(BatchBuilder::new(Codec::Zstd), &[vec![0; 1 << 20]]);
    broker.client().produce("t", 0, zeros).unwrap();
    broker.http().get("/topics/t/partitions/0/records").fails(413, &["offset 0", "too large"]);
}
