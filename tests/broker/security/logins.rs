//! Users, their passwords, and what must never be shown.

use std::os::unix::fs::PermissionsExt;

use bytes::Bytes;
use flushline_wire::{frame, request, response};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::*;

use super::*;

pub(super) const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

#[test]
fn only_the_present_password_of_a_present_user_logs_in() {
    let mut secured =
        SecuredBroker::new(Broker::new().with("connection.failed.authentication.delay.ms", 0));
    let assert_only = |secured: &SecuredBroker, right: Option<(&str, &str)>| {
        for account in [ALICE, ("alice", "hush-new"), ("nobody", ALICE.1), ("admin", ALICE.1)] {
            let expected = (Some(account) != right).then_some(SaslAuthenticationFailed);
            for mechanism in MECHANISMS {
                let failure =
                    connect(&secured.broker, &secured.authority.login(mechanism, account)).err();
                assert_eq!(
                    failure.map(|it| it.broker_error().unwrap()),
                    expected,
                    "{account:?} {mechanism}"
                );
            }
            assert_eq!(
                secured.https(Some(account), "GET /topics").0,
                expected.map_or(200, |_| 401)
            );
        }
    };
    assert_only(&secured, Some(ALICE));
    assert_eq!(secured.broker.metric("failed_logins_total"), 12.0);
    secured.admin(&set_password(("alice", "hush-new")));
    assert_only(&secured, Some(("alice", "hush-new")));
    secured.broker.crash_and_restart();
    assert_only(&secured, Some(("alice", "hush-new")));
    assert_eq!(
        secured.admin("configs --describe --entity-type users"),
        "SCRAM credential configs for user-principal 'alice' are SCRAM-SHA-256=iterations=5000, \
         SCRAM-SHA-512=iterations=4096\n"
    );
    secured.admin("configs --alter --user alice --delete-config SCRAM-SHA-256,SCRAM-SHA-512");
    assert_only(&secured, None);
}

#[test]
fn no_password_is_shown_or_stored_and_files_are_private() {
    let mut secured = SecuredBroker::new(Broker::new());
    connect(&secured.broker, &secured.authority.login("PLAIN", ("alice", "hush-wrong")))
        .err()
        .unwrap();
    secured.https(Some(("alice", "hush-wrong")), "GET /topics");
    let settings = secured.admin("configs --describe --broker 1 --all");
    assert_mentions(&settings, &["sasl.jaas.config=null sensitive=true synonyms={}"]);
    let metrics = secured.broker.get("/metrics").1;
    secured.broker.stop();

    let files = DirSnapshot::of(&secured.broker.data_dir()).0;
    let stored = files.values().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let shown: Vec<_> = stored
        .chain([settings, metrics, secured.broker.log(), secured.broker.start_message()])
        .collect();
    assert!(
        shown.iter().any(|it| it.contains("stored_key"))
            && !shown.iter().any(|it| it.contains("hush"))
    );
    for path in files.keys().flat_map(|path| path.ancestors()) {
        let mode = secured.broker.data_dir().join(path).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{path:?}");
    }
}

#[test]
fn every_version_of_a_login_works_and_only_with_an_enabled_mechanism() {
    let jaas = r#"PlainLoginModule required user_bob="hush";"#;
    let broker = Broker::new().with("listener.security.protocol.map", "PLAINTEXT:SASL_PLAINTEXT");
    let broker = broker.with("listener.name.plaintext.plain.sasl.jaas.config", jaas);
    let broker = broker.with("sasl.enabled.mechanisms", "PLAIN").started();
    let handshake = |version, mechanism| {
        request::encode(
            1,
            version,
            &SaslHandshakeRequest::default().with_mechanism(text(mechanism)),
        )
        .unwrap()
    };
    let answers = |frames: &[Bytes]| {
        block_on(async {
            let (mut stream, mut answers) =
                (Dialer::default().dial(&broker.address()).await.unwrap(), Vec::new());
            frame::write(&mut stream, frames).await.unwrap();
            while answers.len() < frames.len()
                && let Ok(Some(it)) = frame::read(&mut stream, 1 << 20).await
            {
                answers.push(it);
            }
            answers
        })
    };
    let code = |frame: &Bytes| {
        response::decode::<SaslHandshakeRequest>(frame.clone(), 1).unwrap().1.error_code
    };
    let token = SaslAuthenticateRequest::default().with_auth_bytes("\0bob\0hush".into());
    let tokens = (0..=2).map(|version| (1, request::encode(2, version, &token).unwrap()));
    for (version, token) in tokens.chain([(0, "\0\0\0\x09\0bob\0hush".into())]) {
        let metadata = request::encode(3, 1, &MetadataRequest::default()).unwrap();
        let answers =
            answers(&[handshake(version, "PLAIN"), token, metadata, handshake(1, "PLAIN")]);
        assert_eq!([code(&answers[0]), code(&answers[3])], [0, IllegalSaslState.code()]);
    }
    let refused = answers(&[handshake(1, "SCRAM-SHA-512"), handshake(1, "PLAIN")]);
    assert_eq!(Vec::from_iter(refused.iter().map(code)), [UnsupportedSaslMechanism.code()]);
    assert!(answers(&[Bytes::from_static(b"\0\0\x20\x01")]).is_empty(), "a frame over 8 KiB");

    let error = command(&broker, "/dev/null".as_ref(), "topics --list").unwrap_err();
    assert_mentions(&error, &["if it needs a login"]);
    broker.http().get("/topics").fails(401, &["curl --user"]);
}

#[test]
fn every_command_logs_in_from_a_file_however_it_was_saved() {
    let secured = SecuredBroker::new(Broker::new());
    let lines = "Security.Protocol = sasl_ssl \nsasl.mechanisms: SCRAM-SHA-256\n\n# note\nlinger.ms=5\n\
                 sasl.username=admin\nsasl.password=hush-admin";
    let path = secured.authority.properties(lines);
    let saved =
        format!("\u{feff}{}", std::fs::read_to_string(&path).unwrap().replace('\n', "\r\n"));
    std::fs::write(&path, saved).unwrap();
    let https = secured.broker.listener_address("http", "https");
    for line in [
        "produce --topic t",
        "consume --topic t --exit-at-end",
        "topics --list",
        "groups --list",
        "configs --describe --topic t",
        "acls --list",
        "cluster status",
        "cluster elect --all-topic-partitions",
        "reassign --list",
        "bench --duration 0.1 --warm-up 0 --verify",
        &format!("bench --duration 0.1 --warm-up 0 --batch-size 500000 --http {https}"),
    ] {
        command(&secured.broker, &path, line).unwrap();
    }
    for (lines, cause) in [
        ("security.protocol=TLS", "PLAINTEXT, SSL,"),
        ("security.protocol=SASL_SSL", "set sasl.mechanism"),
        ("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=hush", "username="),
        ("security.protocol=PLAINTEXT", "whether it needs TLS"),
    ] {
        let error = command(&secured.broker, &secured.authority.properties(lines), "topics --list")
            .unwrap_err();
        assert!(error.contains(cause) && !error.contains("hush"), "{error}");
    }
}
