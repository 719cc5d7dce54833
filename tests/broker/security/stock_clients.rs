//! Other projects' clients log in over TLS, and report a wrong password, an untrusted certificate
//! and a missing ACL.

use super::logins::MECHANISMS;
use super::*;

/// Writes a record to `topic` and reads one back, or else says why not.
fn round_trip(
    library: &str,
    secured: &SecuredBroker,
    ca: &CertificateAuthority,
    mechanism: &str,
    password: &str,
    topic: &str,
) -> Result<String, String> {
    let (address, trusted) = (secured.broker.address(), ca.truststore());
    if library != "kcat" {
        let mut python = Command::new("python3");
        python.arg(python_program("stock_login.py"));
        return outcome(
            python.args([library, &address, &trusted, mechanism, ALICE.0, password, topic]),
        );
    }
    let kcat = |options: &[&str]| {
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &address, "-t", topic, "-m", "20"]).args(options);
        for setting in [
            "security.protocol=SASL_SSL".into(),
            format!("ssl.ca.location={trusted}"),
            format!("sasl.mechanism={mechanism}"),
            format!("sasl.username={}", ALICE.0),
            format!("sasl.password={password}"),
        ] {
            kcat.args(["-X", &setting]);
        }
        outcome(&mut kcat)
    };
    let record = secured.broker.scratch().join("record");
    std::fs::write(&record, mechanism).unwrap();
    kcat(&["-P", record.to_str().unwrap()])?;
    kcat(&["-C", "-o", "-1", "-c", "1"])
}

fn logs_in_and_is_refused(library: &str, [password, certificate, acl]: [&str; 3]) {
    let (secured, stranger) = (
        SecuredBroker::new(Broker::new().with("group.initial.rebalance.delay.ms", 0)),
        CertificateAuthority::new(),
    );
    secured.broker.client().create_topic("closed", 1, &[]);
    secured
        .admin("acls --add --allow-principal User:alice --producer --consumer --topic t --group g");
    for mechanism in MECHANISMS {
        let attempt =
            |ca, password, topic| round_trip(library, &secured, ca, mechanism, password, topic);
        assert_eq!(attempt(&secured.authority, ALICE.1, "t"), Ok(format!("{mechanism}\n")));
        assert_mentions(&attempt(&secured.authority, "wrong", "t").unwrap_err(), &[password]);
        assert_mentions(&attempt(&stranger, ALICE.1, "t").unwrap_err(), &[certificate]);
        assert_mentions(&attempt(&secured.authority, ALICE.1, "closed").unwrap_err(), &[acl]);
    }
    assert_eq!(secured.broker.client().values("t", 0), MECHANISMS);
    assert_eq!(secured.broker.client().offset_at("closed", 0, LATEST), Ok(0));
}

const LIBRDKAFKA: [&str; 3] =
    ["name or password is wrong", "certificate verify failed", "Topic authorization failed"];

#[test]
#[ignore = "needs kcat"]
fn kcat_logs_in_with_each_mechanism() {
    logs_in_and_is_refused("kcat", LIBRDKAFKA);
}

#[test]
#[ignore = "needs the Python clients"]
fn confluent_kafka_logs_in_with_each_mechanism() {
    logs_in_and_is_refused("confluent-kafka", LIBRDKAFKA);
}

#[test]
#[ignore = "needs the Python clients"]
fn kafka_python_logs_in_with_each_mechanism() {
    let errors = [LIBRDKAFKA[0], LIBRDKAFKA[1], "TopicAuthorizationFailed"];
    logs_in_and_is_refused("kafka-python", errors);
}
