//! An HTTP/1.1 client that sends exactly the bytes that a test gives it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Broker, WAIT_TIMEOUT};

pub(crate) struct Http(BufReader<TcpStream>);

#[derive(Debug)]
pub(crate) struct Response {
    pub(crate) status: u16,
    /// In lower case.
    pub(crate) head: String,
    /// Null if there is no body.
    pub(crate) json: Value,
}

impl Broker {
    /// `host:port` of the HTTP listener.
    pub(crate) fn http_address(&self) -> String {
        self.listener_address("http", "http")
    }

    pub(crate) fn http(&self) -> Http {
        let stream = TcpStream::connect(self.http_address()).unwrap();
        stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
        stream.set_nodelay(true).unwrap();
        Http(BufReader::new(stream))
    }
}

/// The head of a POST. Each of `headers` is a whole line.
pub(crate) fn post_head(path: &str, headers: &[&str]) -> Vec<u8> {
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    format!("POST {path} HTTP/1.1\r\nHost: broker\r\n{headers}\r\n").into()
}

/// A whole POST, with its `Content-Length`.
pub(crate) fn post_request(path: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = format!("Content-Length: {}", body.as_ref().len());
    [&post_head(path, &[headers, &[&length]].concat()), body.as_ref()].concat()
}

impl Http {
    #[track_caller]
    pub(crate) fn post(
        &mut self,
        path: &str,
        headers: &[&str],
        body: impl AsRef<[u8]>,
    ) -> Response {
        self.exchange(post_request(path, headers, body))
    }

    #[track_caller]
    pub(crate) fn get(&mut self, path: &str) -> Response {
        self.exchange(format!("GET {path} HTTP/1.1\r\nHost: broker\r\n\r\n"))
    }

    /// Sends the whole request before it reads the response, as most clients do.
    #[track_caller]
    pub(crate) fn exchange(&mut self, request: impl AsRef<[u8]>) -> Response {
        self.send(request).unwrap();
        self.receive().unwrap()
    }

    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub(crate) fn receive(&mut self) -> io::Result<Response> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body)?;
        let json = if body.is_empty() { Value::Null } else { serde_json::from_slice(&body)? };
        Ok(Response { status: head[9..12].parse().unwrap(), head, json })
    }

    /// Waits until the broker closes the connection without another response.
    #[track_caller]
    pub(crate) fn await_close(&mut self) {
        assert_eq!(self.receive().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}

impl Response {
    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.json);
        self.json
    }

    /// Asserts the status and that the message has these words. `Retry-After` must be present on
    /// 429 and 503, and on no other status.
    #[track_caller]
    pub(crate) fn fails(self, status: u16, words: &[&str]) -> Value {
        assert_eq!(self.status, status, "{}", self.json);
        super::assert_mentions(self.json["message"].as_str().unwrap(), words);
        assert_eq!(self.head.contains("retry-after: 1"), [429, 503].contains(&status));
        self.json
    }
}
