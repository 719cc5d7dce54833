//! Each kind of body, as people really send it, and what an invalid one gets.

use serde_json::json;

use super::*;
use crate::harness::*;

const FORM: &str = "Content-Type: application/x-www-form-urlencoded";

#[test]
fn records_are_stored_as_they_were_written() {
    let (a, b) = (r#"{"z": 1.50, "a":"\u00e9"}"#, r#"{"n":12345678901234567890123}"#);
    let pretty = "{\n  \"a\": [1,\n 2]\n}";
    let cases: &[(&[&str], String, &[&str])] = &[
        (&[NDJSON], format!("{a}\n{b}\n"), &[a, b]),
        (&[NDJSON], format!("\u{feff}{a}\r\n\r\n \t\r\n{b}"), &[a, b]),
        (
            &["content-type: Application/X-NDJSON; charset=UTF-8"],
            format!("\n{a}\n7\n\n"),
            &[a, "7"],
        ),
        (&[JSON], format!("\u{feff} [ {a} ,\r\n{b},7,null,[1] ]\r\n"), &[a, b, "7", "null", "[1]"]),
        (&[JSON], format!("{a}{b}\n{pretty} [{a}][]"), &[a, b, pretty, a]),
        (&[FORM], format!("{a}{b}"), &[a, b]),
        (&[], format!("{a}\n{b}\n"), &[a, b]),
        (
            &["Content-Type: text/plain;charset=utf-8"],
            "\u{feff} a \r\n\n{\rb".into(),
            &[" a ", "{\rb"],
        ),
        (&[RAW], "\u{feff}a\r\nb\n".into(), &["\u{feff}a\r\nb\n"]),
        (&[RAW], String::new(), &[""]),
        (&[NDJSON], "\n".into(), &[]),
        (&[JSON], "[]".into(), &[]),
    ];
    let broker = Broker::new().started();
    let (client, mut http) = (broker.client(), broker.http());
    for (case, (headers, body, values)) in cases.iter().enumerate() {
        let reply = http.post(&format!("/topics/t{case}"), headers, body).ok();
        assert_eq!(reply["records"], values.len(), "{body:?}");
        assert_eq!(client.values(&format!("t{case}"), 0), *values, "{body:?}");
    }
    let reply = http.post("/topics/t0", &[TEXT], b"\xe9\n\xff").ok();
    assert_eq!(
        reply,
        json!({"records": 2, "offsets": [{"partition": 0, "offset": 2, "records": 2}]})
    );
    assert_eq!(client.values("t0", 0)[2..], [&b"\xe9"[..], b"\xff"]);
}

#[test]
fn body_may_be_compressed_and_cut_into_chunks_anywhere() {
    let broker = Broker::new().started();
    let (client, mut http) = (broker.client(), broker.http());
    for (count, chunk_bytes) in [(5, 1), (3000, 1001), (3000, usize::MAX)] {
        let values = events(count);
        let lines = format!("\u{feff}{}", values.join("\r\n"));
        for (kind, plain) in [(NDJSON, lines), (JSON, format!("[{}]", values.join(",")))] {
            for encoding in ["Content-Encoding: identity", GZIP, ZSTD] {
                // Two members or frames, as from `cat a.gz b.gz`.
                let halves = plain.as_bytes().chunks(plain.len() / 2 + 1);
                let body = match encoding {
                    GZIP | ZSTD => halves.flat_map(|half| compress(encoding, half)).collect(),
                    _ => plain.clone().into_bytes(),
                };
                let topic = format!("t{}", client.topics().len());
                let path = format!("/topics/{topic}");
                match chunk_bytes {
                    usize::MAX => http.post(&path, &[kind, encoding], body),
                    _ => {
                        http.send(post_head(&path, &[kind, encoding, CHUNKED])).unwrap();
                        http.exchange(chunked(&body, chunk_bytes))
                    }
                }
                .ok();
                assert!(client.values(&topic, 0) == values, "{kind}, {encoding}, {chunk_bytes}");
            }
        }
    }
}

#[test]
fn large_body_is_split_into_batches_that_the_topic_takes() {
    let broker = Broker::new().started();
    let client = broker.client();
    let line = |tag| Vec::from_iter(noise(tag, 243).iter().map(|&byte| byte.max(b'!')));
    let values: Vec<_> = (0..1000).map(line).collect();
    for codec in ["producer", "gzip", "snappy", "lz4", "zstd"] {
        client.create_topic(
            codec,
            1,
            &[("max.message.bytes", "5135"), ("compression.type", codec)],
        );
        let reply = broker.http().post(&format!("/topics/{codec}"), &[TEXT], values.join(&b'\n'));
        assert_eq!(reply.ok()["offsets"], json!([{"partition": 0, "offset": 0, "records": 1000}]));
        assert!(client.values(codec, 0) == values);
    }
}

#[test]
fn keys_and_partitions_come_from_the_query_or_a_field() {
    let broker = Broker::new().with("num.partitions", 10).started();
    let (client, mut http) = (broker.client(), broker.http());
    let keys = |topic, partition| -> Vec<_> {
        client.read(topic, partition).into_iter().map(|record| record.key.unwrap()).collect()
    };
    // Kafka's Java producer sends "a" to partition 4 of 10, and "abc" to 7.
    let body = r#"{"x":{"id":"no"},"id":"abc"} {"id":"a"} {"\u0069d":"\u0061bc"}"#;
    let offsets = json!([
        {"partition": 4, "offset": 0, "records": 1},
        {"partition": 7, "offset": 0, "records": 2},
    ]);
    assert_eq!(http.post("/topics/t?key_field=id", &[JSON], body).ok()["offsets"], offsets);
    http.post("/topics/t?key=a", &[TEXT], "1").ok();
    assert_eq!(keys("t", 4), ["a", "a"]);
    assert_eq!(keys("t", 7), ["abc", "abc"]);

    http.post("/topics/t?key=a+b%FF&partition=1", &[TEXT], "1").ok();
    http.post("/topics/t/partitions/1?key_field=id", &[NDJSON], r#"{"id": 1.50}"#).ok();
    assert_eq!(keys("t", 1), [&b"a b\xff"[..], b"1.50"]);
    http.post("/topics/t/partitions/2?key_field=id", &[NDJSON], r#"{"id":null}"#).ok();
    assert_eq!(client.read("t", 2)[0].key, None);

    let mut used = std::collections::BTreeSet::new();
    wait_until("keyless requests to reach every partition", || {
        let run = http.post("/topics/keyless", &[TEXT], "1\n2\n3").ok()["offsets"][0].take();
        assert_eq!(run["records"], 3);
        used.insert(run["partition"].as_i64());
        used.len() == 10
    });
}

#[test]
fn invalid_body_stores_nothing_and_is_told_its_line_and_cause() {
    let broker = Broker::new().with("message.max.bytes", 2000).started();
    let good = events(2000).join("\n");
    let refused = |query: &str, headers: &[&str], body: &[u8], words: &[&str]| {
        broker.http().post(&format!("/topics/t{query}"), headers, body).fails(400, words)["line"]
            .take()
    };
    let after_good = |bad: &[u8]| [good.as_bytes(), b"\n\n", bad].concat();
    assert_eq!(refused("", &[NDJSON], &after_good(b"{\"a\":}\n{}"), &["column 6"]), 2002);
    assert_eq!(refused("", &[NDJSON], &after_good(b"{} {}"), &["trailing"]), 2002);
    assert_eq!(refused("", &[NDJSON], &after_good(b"\"\xe9\""), &["unicode"]), 2002);
    assert_eq!(refused("", &[JSON], &after_good(b"{\n\"a\" 1}"), &["expected `:`"]), 2003);
    assert_eq!(refused("?on_error=skip", &[JSON], b"[{},\n{}", &["the body ends"]), 2);
    assert_eq!(refused("", &[JSON], b"[1,\n]", &["expected value"]), 2);
    assert_eq!(refused("?key_field=n", &[JSON], &after_good(b"{}"), &["no field \"n\""]), 2002);
    assert_eq!(refused("", &[FORM], b"hello", &["Content-Type", "text/plain"]), 1);
    refused("", &[TEXT], b"\xff\xfea\0\n\0", &["UTF-16"]);
    for encoding in [GZIP, ZSTD] {
        let whole = compress(encoding, good.as_bytes());
        refused("", &[TEXT], &whole, &[encoding]);
        refused("", &[TEXT, encoding], good.as_bytes(), &["does not decompress"]);
        refused("", &[TEXT, encoding], &whole[..whole.len() - 1], &["does not decompress"]);
        refused("", &[TEXT, encoding], &[&whole[..], b"junk"].concat(), &["does not decompress"]);
    }
    refused("?kye=1", &[TEXT], b"a", &["\"kye\"", "key_field"]);
    refused("?key=1&key=2", &[TEXT], b"a", &["twice"]);
    refused("?key_field=n", &[TEXT], b"a", &["needs JSON"]);
    refused("?partition=one", &[TEXT], b"a", &["partition=one"]);

    let mut http = broker.http();
    http.send(post_head("/topics/t", &[TEXT, CHUNKED])).unwrap();
    http.exchange("2\r\na\n\r\nnot a length\r\n").fails(400, &["chunked"]);
    broker
        .http()
        .send([post_head("/topics/t", &[TEXT, "Content-Length: 9"]), b"a\n".into()].concat())
        .unwrap();
    wait_until("the abandoned request to end", || broker.metric("connections") == 1.0);
    assert_eq!(broker.metric("records_in_total"), 0.0);
}

#[test]
fn bad_lines_are_skipped_reported_and_counted_on_request() {
    let broker = Broker::new().started();
    let client = broker.client();
    client.create_topic("t", 1, &[("cleanup.policy", "compact"), ("max.message.bytes", "1000")]);
    let (first, last, long) = (r#"{"k":1}"#, r#"{"k":2}"#, " ".repeat(200_000) + "{}");
    let body = [first, "{", r#"{"k":null}"#, &long, "{}", &"?\n".repeat(100), last].join("\n");
    let reply = broker.http().post("/topics/t?on_error=skip&key_field=k", &[NDJSON], body).ok();
    assert_eq!((&reply["records"], &reply["skipped"]), (&json!(2), &json!(104)));
    let errors = reply["errors"].as_array().unwrap();
    assert_eq!(errors.len(), 50);
    for (line, word) in (2..).zip(["invalid JSON", "compacted", "max.message.bytes", "no field"]) {
        assert_eq!(errors[line - 2]["line"], line);
        assert_mentions(errors[line - 2]["message"].as_str().unwrap(), &[word]);
    }
    assert_eq!(client.values("t", 0), [first, last]);
    assert_eq!(broker.metric("http_skipped_records_total"), 104.0);
}

#[test]
fn wrong_address_or_header_gets_its_own_status() {
    let broker = Broker::new().with("auto.create.topics.enable", false).started();
    broker.client().create_topic("t", 2, &[]);
    let post = |path, headers: &[&str]| broker.http().post(path, headers, "{}");
    assert_eq!(post("/topics/other", &[JSON]).fails(404, &["no such topic"])["error_code"], 40401);
    assert_eq!(
        post("/topics/t?partition=2", &[JSON]).fails(404, &["last is 1"])["error_code"],
        40402
    );
    post("/topics/..%2Fup", &[JSON]).fails(400, &["a topic's name"]);
    post("/", &[JSON]).fails(404, &["/topics/NAME"]);
    post("/topics/t", &["Content-Type: text/csv"]).fails(415, &["text/csv", "Content-Type"]);
    post("/topics/t", &["Content-Type: text/plain; charset=UTF-16"]).fails(415, &["UTF-8"]);
    post("/topics/t", &[JSON, "Content-Encoding: br"]).fails(415, &["gzip or zstd"]);
    let response = post("/topics", &[JSON]);
    assert_mentions(&response.head, &["allow: get"]);
    response.fails(405, &["GET"]);
    assert_eq!(broker.http().exchange("nonsense\r\n\r\n").status, 400);
    assert_eq!(broker.client().topics(), ["t"]);
    assert_eq!(broker.metric("records_in_total"), 0.0);
    assert_eq!(broker.metric("http_errors_total"), 8.0);

    let broker = Broker::new().started();
    broker.http().post("/topics/__consumer_offsets", &[JSON], "{}").fails(403, &["broker's own"]);
}

#[test]
fn empty_setting_turns_the_listener_off() {
    let broker = Broker::new().with("http.listener", "").started();
    assert!(!broker.start_message().contains("\nhttp"));
}
