//! What a page on another site can make a browser send is refused, and programs are served.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

const BROWSER: &str = "User-Agent: Mozilla/5.0\r\nAccept-Language: en";

fn status(address: &str, request: &str, headers: &str) -> u16 {
    let mut stream = TcpStream::connect(address.replace("0.0.0.0", "127.0.0.1")).unwrap();
    let body = if request.starts_with("POST") { "line" } else { "" };
    let rest = format!("Content-Type: text/plain\r\nContent-Length: {}", body.len());
    let text =
        format!("{request} HTTP/1.1\r\n{headers}\r\nConnection: close\r\n{rest}\r\n\r\n{body}");
    stream.write_all(text.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response[9..12].parse().unwrap()
}

/// Of a write, a read and a scrape.
fn statuses(broker: &Broker, headers: &str) -> [u16; 3] {
    [
        status(&broker.http_address(), "POST /topics/t", headers),
        status(&broker.http_address(), "GET /topics/t/partitions/0/records", headers),
        status(&broker.metrics_address(), "GET /metrics", headers),
    ]
}

#[test]
fn foreign_origin_or_host_is_refused_on_loopback() {
    let broker = Broker::new().with("http.allowed.hosts", "Proxy.example.com").started();
    broker.client().create_topic("t", 1, &[]);
    for headers in [
        "Host: 127.0.0.1:8082\r\nOrigin: https://foreign.example",
        "Host: localhost:8082\r\nOrigin: null",
        "Host: localhost:8082\r\nOrigin: http://localhost:3000",
        "Host: foreign.example:8082",
        "Host: foreign.example:8082\r\nOrigin: http://foreign.example:8082",
        "Host: localhost.foreign.example",
        "Host: 127.0.0.1.foreign.example.",
    ] {
        assert_eq!(statuses(&broker, headers), [403; 3], "{headers}");
    }
    assert!(broker.client().values("t", 0).is_empty());
    for headers in [
        "Host: LOCALHOST:8082",
        "Host: [::1]:8082",
        "Host: 10.1.2.3:9644",
        "Host: flushline:9644",
        "Host: host.docker.internal:9644",
        "Host: kafka-0.kafka.default.svc.cluster.local",
        "Host: proxy.example.com",
        "Host: 127.0.0.1\r\nOrigin: https://proxy.example.com",
    ] {
        assert_eq!(statuses(&broker, headers), [200; 3], "{headers}");
    }
}

#[test]
fn listener_on_every_interface_takes_any_host_name_except_from_a_browser() {
    let broker = Broker::new().with("http.listener", "0.0.0.0:0");
    let broker = broker.with("metrics.listener", "0.0.0.0:0").started();
    assert_eq!(statuses(&broker, "Host: one.example.com\r\nUser-Agent: Prometheus/2"), [200; 3]);
    assert_eq!(statuses(&broker, &format!("Host: localhost\r\n{BROWSER}")), [200; 3]);
    assert_eq!(statuses(&broker, &format!("Host: foreign.example\r\n{BROWSER}")), [403; 3]);
    assert_eq!(statuses(&broker, "Host: a.example\r\nOrigin: http://a.example"), [403; 3]);
}
