//! TLS, logins, ACLs and limits, from outside.

mod certificates;
mod cluster;
mod cross_origin;
mod fetch_sessions;
mod java_certificates;
mod limits;
mod logins;
mod other_cluster;
mod permissions;
mod revocation;
mod settings;
mod signals;
mod stale_node;
mod stock_clients;
mod table;

use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use flushline_client::{ClientError, Connection, Dial, Dialer};
use kafka_protocol::messages::ApiKey;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

/// The tests in `logins` and `permissions` try each version of these APIs.
pub(crate) const APIS: [ApiKey; 7] = [
    ApiKey::SaslHandshake,
    ApiKey::SaslAuthenticate,
    ApiKey::DescribeAcls,
    ApiKey::CreateAcls,
    ApiKey::DeleteAcls,
    ApiKey::DescribeUserScramCredentials,
    ApiKey::AlterUserScramCredentials,
];

const ALICE: (&str, &str) = ("alice", "hush-alice");

/// A broker with TLS, SASL and ACLs, the topic `t`, and [`ALICE`], who may do nothing yet.
struct SecuredBroker {
    broker: Broker,
    authority: CertificateAuthority,
}

impl SecuredBroker {
    fn new(broker: Broker) -> Self {
        let authority = CertificateAuthority::new();
        let secured = Self { broker: authority.secure(broker).started(), authority };
        secured.broker.client().create_topic("t", 1, &[]);
        secured.admin(&set_password(ALICE));
        secured
    }

    #[track_caller]
    fn admin(&self, line: &str) -> String {
        command(&self.broker, &self.authority.login("PLAIN", ADMIN), line).unwrap()
    }

    fn client(&self, account: (&str, &str)) -> Client {
        Client::dial(&self.broker.address(), &self.authority.dialer(account))
    }

    fn https(&self, account: Option<(&str, &str)>, request: &str) -> (u16, Value) {
        https(&self.broker, &self.authority.dialer(ADMIN), account, request).unwrap()
    }
}

fn set_password((user, word): (&str, &str)) -> String {
    let both =
        format!("SCRAM-SHA-256=[iterations=5000,password={word}],SCRAM-SHA-512=[password={word}]");
    format!("configs --alter --entity-type users --entity-name {user} --add-config {both}")
}

/// The standard output of `flushline {line}`, or its standard error if it fails.
fn command(broker: &Broker, properties: &Path, line: &str) -> Result<String, String> {
    let mut command = flushline();
    command.args(line.split(' ')).args(["--bootstrap-server", &broker.address()]);
    outcome(command.arg("--command-config").arg(properties))
}

fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn connect(broker: &Broker, properties: &Path) -> Result<Client, ClientError> {
    let dialer = Dialer::from_file(properties).unwrap();
    let connection = block_on(Connection::open(&dialer, &broker.address(), WAIT_TIMEOUT))?;
    Ok(Client { connection })
}

/// The answer to `METHOD PATH`, with one line of text as its body.
fn https(
    broker: &Broker,
    dialer: &Dialer,
    account: Option<(&str, &str)>,
    request: &str,
) -> std::io::Result<(u16, Value)> {
    let address = &broker.listener_address("http", "https");
    let login = account.map(|(user, word)| BASE64_STANDARD.encode(format!("{user}:{word}")));
    let login = login.map(|pair| format!("Authorization: Basic {pair}\r\n")).unwrap_or_default();
    let body = if request.starts_with("POST") { "posted" } else { "" };
    let head = format!("Content-Type: text/plain\r\nContent-Length: {}", body.len());
    let request = format!("{request} HTTP/1.0\r\n{login}{head}\r\n\r\n{body}");
    let mut response = String::new();
    block_on(async {
        let mut stream = dialer.dial(address).await?;
        stream.write_all(request.as_bytes()).await?;
        stream.read_to_string(&mut response).await
    })?;
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    assert_eq!(head.contains("www-authenticate: Basic"), &head[9..12] == "401");
    Ok((head[9..12].parse().unwrap(), serde_json::from_str(body)?))
}
