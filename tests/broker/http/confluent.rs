//! Bodies and replies of the Confluent REST Proxy, version 2.

use serde_json::{Value, json};

use crate::harness::*;

const JSON_V2: &str = "Content-Type: application/vnd.kafka.json.v2+json";
const BINARY_V2: &str = "Content-Type: application/vnd.kafka.binary.v2+json";

fn reply(positions: &[(i32, i64)]) -> Value {
    let entry = |(partition, offset): &(_, _)| json!({"partition": partition, "offset": offset, "error_code": null, "error": null});
    let offsets: Vec<_> = positions.iter().map(entry).collect();
    json!({"offsets": offsets, "key_schema_id": null, "value_schema_id": null})
}

#[test]
fn each_record_is_answered_with_its_partition_and_offset() {
    let broker = Broker::new().with("num.partitions", 10).started();
    let (client, mut http) = (broker.client(), broker.http());
    let body = r#"{"key_schema": null, "records": [
        {"key": "YQ==", "value": "\/\/8="},
        {"value": "eA", "partition": 2},
        {"key": "YQ==", "value": null}]}"#;
    let response =
        http.post("/topics/t", &[BINARY_V2, "Accept: application/vnd.kafka.v2+json"], body);
    assert_mentions(&response.head, &["content-type: application/vnd.kafka.v2+json"]);
    assert_eq!(response.ok(), reply(&[(4, 0), (2, 0), (4, 1)]));
    let values: Vec<_> = client.read("t", 4).into_iter().map(|record| record.value).collect();
    assert_eq!(values, [Some(vec![0xff; 2].into()), None]);

    let body = r#"{"records":[{"key":"a","value":{"b": 1.0}}]}"#;
    assert_eq!(http.post("/topics/t/partitions/2", &[JSON_V2], body).ok(), reply(&[(2, 1)]));
    assert_eq!(client.values("t", 2), ["x", r#"{"b": 1.0}"#]);
    assert_eq!(client.read("t", 2)[1].key.as_ref().unwrap(), r#""a""#);
}

#[test]
fn spellings_of_one_json_key_are_one_key() {
    let broker = Broker::new().with("num.partitions", 100).started();
    let body = r#"{"records":[{"key":{"id":7}}, {"key":{"id": 7}}, {"key":{ "\u0069d" :7 }}]}"#;
    let offsets = broker.http().post("/topics/t", &[JSON_V2], body).ok()["offsets"].take();
    let records = broker.client().read("t", offsets[0]["partition"].as_i64().unwrap() as i32);
    assert_eq!(Vec::from_iter(records.into_iter().map(|it| it.key.unwrap())), [r#"{"id":7}"#; 3]);
}

#[test]
fn offsets_run_on_across_batches() {
    let broker = Broker::new().with("num.partitions", 2).with("message.max.bytes", 500).started();
    let records: Vec<_> = (0..1000).map(|n| json!({"value": n, "partition": n % 2})).collect();
    let response =
        broker.http().post("/topics/t", &[JSON_V2], json!({"records": records}).to_string());
    assert_eq!(response.ok(), reply(&Vec::from_iter((0..1000).map(|n| (n % 2, i64::from(n / 2))))));
    assert_eq!(broker.client().values("t", 1)[499], "999");
}

#[test]
fn one_invalid_record_fails_the_whole_request() {
    let broker = Broker::new().started();
    let post = |kind, second: &str| {
        let body = format!("{{\"records\":[{{\"value\":\"eA==\"}},\n{second}]}}");
        broker.http().post("/topics/t", &[kind], body)
    };
    assert_eq!(post(JSON_V2, r#"{"vaule":1}"#).fails(400, &["vaule"])["line"], 2);
    post(JSON_V2, "[1,2,0]").fails(400, &["invalid record"]);
    post(JSON_V2, r#"{"partition":1}"#).fails(404, &["no partition 1"]);
    post(BINARY_V2, r#"{"value":"?"}"#).fails(400, &["base64"]);
    post(BINARY_V2, r#"{"value":1234}"#).fails(400, &["base64"]);
    post(JSON_V2, &["{}"; 100_000].join(",")).fails(413, &["100000 records"]);
    broker.http().post("/topics/t", &[JSON_V2], r#"{"value":1}"#).fails(400, &["no records"]);
    assert_eq!(broker.metric("records_in_total"), 0.0);
}
