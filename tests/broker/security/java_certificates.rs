//! Certificates as `openssl` makes them by default, which a Java broker takes.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

const EC: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const NO_AUTHORITY: &str = "-addext basicConstraints=critical,CA:FALSE";

/// Each `NAME.pem` holds a key and its certificate, and `NAME.crt` only the certificate.
struct Openssl(TempDir);

impl Openssl {
    fn run(&self, line: &str) -> String {
        outcome(Command::new("openssl").args(line.split_whitespace()).current_dir(&self.0)).unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn join(&self, name: &str, parts: &[&str]) {
        let read = |part: &&str| fs::read_to_string(self.path(part)).unwrap();
        fs::write(self.path(name), parts.iter().map(read).collect::<String>()).unwrap();
    }

    fn self_signed(&self, name: &str, subject: &str, options: &str) {
        let files = format!("-keyout {name}.key -out {name}.crt");
        self.run(&format!("req -x509 -newkey {EC} -nodes -subj {subject} {files} {options}"));
        self.join(&format!("{name}.pem"), &[&format!("{name}.key"), &format!("{name}.crt")]);
    }

    /// With no extensions, OpenSSL 3.0 and 3.1 write version 1.
    fn signed(&self, name: &str, key: &str, subject: &str, issuer: &str, options: &str) {
        self.run(&format!("req -newkey {key} -nodes -subj {subject} -keyout {name}.key -out csr"));
        let issuer = format!("-CA {issuer}.crt -CAkey {issuer}.key -set_serial 1");
        self.run(&format!("x509 -req -in csr {issuer} -out {name}.crt {options}"));
        self.join(&format!("{name}.pem"), &[&format!("{name}.key"), &format!("{name}.crt")]);
    }

    fn broker(&self, trusted: &[&str]) -> Broker {
        self.join("trusted", trusted);
        let broker = Broker::new().with("ssl.keystore.location", self.path("broker.pem").display());
        let listeners = format!("SSL://{}", broker.address());
        broker
            .with("listeners", listeners)
            .with("ssl.truststore.location", self.path("trusted").display())
            .with("ssl.client.auth", "required")
    }

    /// A client that shows `name`'s certificate, and dials the broker as `host`.
    fn connect(&self, broker: &Broker, host: &str, name: &str) -> Result<Client, ClientError> {
        let [trusted, own] = ["trusted".into(), format!("{name}.pem")].map(|it| self.path(&it));
        let (trusted, own) = (trusted.display(), own.display());
        let lines = format!(
            "security.protocol=SSL\nssl.truststore.location={trusted}\nssl.keystore.location={own}"
        );
        fs::write(self.path("client"), lines).unwrap();
        let dialer = Dialer::from_file(self.path("client")).unwrap();
        let address = broker.address().replace("127.0.0.1", host);
        Ok(Client { connection: block_on(Connection::open(&dialer, &address, WAIT_TIMEOUT))? })
    }
}

/// The broker's certificate signs itself.
fn with_broker_certificate() -> Openssl {
    let openssl = Openssl(scratch());
    let names = format!("-addext subjectAltName=DNS:localhost {NO_AUTHORITY}");
    openssl.self_signed("broker", "/CN=broker", &names);
    openssl
}

#[test]
fn subject_with_an_email_address_is_the_principal_that_java_writes() {
    let openssl = with_broker_certificate();
    openssl.self_signed("ann", "/O=a=b/CN=ann/emailAddress=a@b.c", NO_AUTHORITY);
    let broker = openssl
        .broker(&["broker.crt", "ann.crt"])
        .with("authorizer.class.name", "StandardAuthorizer")
        .with("super.users", r"User:1.2.840.113549.1.9.1=#16056140622e63,CN=ann,O=a\=b")
        .started();
    let ann = openssl.connect(&broker, "localhost", "ann").unwrap();
    ann.create_topic("t", 1, &[]);
    assert_eq!(ann.produce("t", 0, batch(&["v"])), Ok(0));
}

#[test]
fn self_signed_certificate_in_the_trust_store_admits_its_owner_only() {
    let openssl = with_broker_certificate();
    openssl.self_signed("ann", "/CN=ann", "");
    openssl.self_signed("twin", "/CN=ann", "");
    openssl.self_signed("bob", "/CN=bob", NO_AUTHORITY);
    fs::write(openssl.path("v3"), "basicConstraints=CA:FALSE").unwrap();
    openssl.signed("by-bob", EC, "/CN=admin", "bob", "-extfile v3");
    openssl.signed("by-bob-v1", EC, "/CN=admin", "bob", "");
    let broker = openssl.broker(&["broker.crt", "ann.crt", "bob.crt"]).started();
    let admits = |name| openssl.connect(&broker, "localhost", name).is_ok();
    let names = ["ann", "bob", "twin", "by-bob", "by-bob-v1"];
    assert_eq!(names.map(admits), [true, true, false, false, false]);
}

#[test]
fn version_1_certificates_serve_for_a_broker_and_its_clients() {
    let openssl = Openssl(scratch());
    openssl.self_signed("ca", "/CN=ca", "");
    openssl.self_signed("twin", "/CN=ca", "");
    openssl.signed("broker", "rsa:2048", "/CN=localhost", "ca", "");
    openssl.signed("ann", EC, "/CN=ann", "ca", "");
    openssl.signed("expired", EC, "/CN=ann", "ca", "-days -1");
    openssl.signed("forged", EC, "/CN=ann", "twin", "");
    assert_mentions(&openssl.run("x509 -in ann.crt -noout -text"), &["Version: 1"]);
    for version in ["TLSv1.2", "TLSv1.3"] {
        let broker = openssl.broker(&["ca.crt"]).with("ssl.enabled.protocols", version).started();
        let admits = |name| openssl.connect(&broker, "localhost", name).is_ok();
        assert_eq!(["ann", "expired", "forged"].map(admits), [true, false, false]);
        wait_until("the cause", || broker.log().contains("X.509 version 1"));
        let error = openssl.connect(&broker, "127.0.0.1", "ann").err().unwrap();
        assert_mentions(&error.to_string(), &["subjectAltName"]);
    }
    openssl.join("broker.pem", &["ann.key", "broker.crt"]);
    assert_mentions(&openssl.broker(&["ca.crt"]).try_start().unwrap_err(), &["no pair"]);
}
