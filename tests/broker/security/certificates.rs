//! TLS on its own: whom each end trusts, and the files that say so.

use std::fs;

use kafka_protocol::ResponseError::TopicAuthorizationFailed;

use super::*;

fn with_tls(authority: &CertificateAuthority, host: &str) -> Broker {
    let broker = Broker::new().with("ssl.keystore.location", authority.keystore("broker", host));
    let listeners = format!("SSL://{}", broker.address());
    broker.with("listeners", listeners).with("ssl.truststore.location", authority.truststore())
}

#[test]
fn client_certificate_names_the_user_for_kafka_and_http_alike() {
    let (authority, stranger) = (CertificateAuthority::new(), CertificateAuthority::new());
    let mut broker = with_tls(&authority, "127.0.0.1")
        .with("ssl.client.auth", "required")
        .with("authorizer.class.name", "StandardAuthorizer")
        .with("ssl.principal.mapping.rules", "RULE:^O=Tests,CN=(root)$/$1/U,DEFAULT")
        .with("super.users", "User:ROOT")
        .started();
    let showing = |keystore: String| {
        authority.properties(&format!("security.protocol=SSL\nssl.keystore.location={keystore}"))
    };
    let (root, ann) =
        (showing(authority.keystore("root", "a")), showing(authority.keystore("ann", "a")));
    let post = |broker: &Broker, properties: &Path| {
        https(broker, &Dialer::from_file(properties).unwrap(), None, "POST /topics/t")
            .map(|it| it.0)
            .ok()
    };
    assert_eq!([post(&broker, &root), post(&broker, &ann)], [Some(200), Some(403)]);
    assert_eq!(connect(&broker, &ann).unwrap().fetch("t", 0, 0), Err(TopicAuthorizationFailed));
    command(&broker, &root, "acls --add --allow-principal User:O=Tests,CN=ann --topic t").unwrap();
    assert_eq!(connect(&broker, &ann).unwrap().values("t", 0), ["posted"]);

    let (none, forged) = (showing(String::new()), showing(stranger.keystore("root", "a")));
    for refused in [&none, &forged] {
        assert!(connect(&broker, refused).is_err() && post(&broker, refused).is_none());
    }
    broker.set("ssl.client.auth", "requested");
    broker.crash_and_restart();
    assert_eq!([&root, &none, &forged].map(|it| post(&broker, it)), [Some(200), Some(403), None]);
}

#[test]
fn client_checks_the_authority_always_and_the_host_unless_told_not_to() {
    let (authority, stranger) = (CertificateAuthority::new(), CertificateAuthority::new());
    let broker = with_tls(&authority, "elsewhere.example").started();
    let (usual, lax) =
        ("security.protocol=SSL", "security.protocol=SSL\nssl.endpoint.identification.algorithm=");
    assert!(connect(&broker, &authority.properties(lax)).is_ok());
    for refused in [authority.properties(usual), stranger.properties(lax)] {
        assert!(matches!(connect(&broker, &refused), Err(ClientError::Tls { .. })));
    }
}

#[test]
fn new_certificate_is_served_without_a_restart_and_a_broken_one_is_not() {
    let (old, new) = (CertificateAuthority::new(), CertificateAuthority::new());
    let broker = with_tls(&old, "127.0.0.1").started();
    let trusts = |authority: &CertificateAuthority| {
        connect(&broker, &authority.properties("security.protocol=SSL"))
    };
    let (open, path) = (trusts(&old).unwrap(), broker.setting("ssl.keystore.location"));
    fs::write(path, "half a file").unwrap();
    wait_until("the warning", || broker.log().contains("the last good one stays in use"));
    assert!(trusts(&old).is_ok());

    let pem = fs::read_to_string(new.keystore("broker", "127.0.0.1")).unwrap();
    fs::write(path, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
    wait_until("the new certificate", || trusts(&new).is_ok());
    assert!(trusts(&old).is_err());
    open.create_topic("t", 1, &[]);
    let large = [noise(1, 900_000)];
    open.produce("t", 0, batch(&large)).unwrap();
    assert!(open.values("t", 0) == large);
}

#[test]
fn store_that_cannot_be_used_stops_the_start_with_the_remedy() {
    let authority = CertificateAuthority::new();
    let mut broker = with_tls(&authority, "a");
    let pem = |name| fs::read_to_string(authority.keystore(name, "a")).unwrap();
    let half = |pem: String, part| {
        pem.split_inclusive("END PRIVATE KEY-----").nth(part).unwrap().to_owned()
    };
    for (bytes, remedy) in [
        (b"\xfe\xed\xfe\xed\0\0\0\x02".to_vec(), "keytool -importkeystore"),
        (b"\x30\x82\x0a\x00\x02\x01\x03".to_vec(), "openssl pkcs12"),
        (pem("a").replace("PRIVATE", "ENCRYPTED PRIVATE").into(), "openssl pkey -in"),
        (half(pem("a"), 1).into(), "no private key"),
        (half(pem("a"), 0).into(), "no certificate"),
        ((half(pem("a"), 0) + &half(pem("b"), 1)).into(), "no pair"),
    ] {
        fs::write(broker.setting("ssl.keystore.location"), bytes).unwrap();
        assert_mentions(&broker.try_start().unwrap_err(), &["ssl.keystore.location", remedy]);
    }
    let settings =
        ["listeners=SSL://:1", "ssl.keystore.location=absent"].map(|it| format!("--override={it}"));
    let error = outcome(flushline().args(["serve", "--check"]).args(settings)).unwrap_err();
    assert_mentions(&error, &["absent: cannot read it"]);
}
