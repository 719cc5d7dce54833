//! Other projects' clients log in over TLS, and report each kind of refusal.

use super::logins::MECHANISMS;
use super::*;

/// Writes a record to `topic` and reads one back, or else says why not.
fn round_trip(
    library: &str,
    site: &Site,
    ca: &Authority,
    mechanism: &str,
    password: &str,
    topic: &str,
) -> Result<String, String> {
    let (address, trusted) = (site.broker.address(), ca.truststore());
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
    let record = site.broker.scratch().join("record");
    std::fs::write(&record, mechanism).unwrap();
    kcat(&["-P", record.to_str().unwrap()])?;
    kcat(&["-C", "-o", "-1", "-c", "1"])
}

fn logs_in_and_is_refused(library: &str, [password, certificate, acl]: [&str; 3]) {
    let (site, stranger) =
        (Site::new(Broker::new().with("group.initial.rebalance.delay.ms", 0)), Authority::new());
    site.broker.client().create_topic("closed", 1, &[]);
    site.admin("acls --add --allow-principal User:alice --producer --consumer --topic t --group g");
    for mechanism in MECHANISMS {
        let attempt =
            |ca, password, topic| round_trip(library, &site, ca, mechanism, password, topic);
        assert_eq!(attempt(&site.authority, ALICE.1, "t"), Ok(format!("{mechanism}\n")));
        assert_mentions(&attempt(&site.authority, "wrong", "t").unwrap_err(), &[password]);
        assert_mentions(&attempt(&stranger, ALICE.1, "t").unwrap_err(), &[certificate]);
        assert_mentions(&attempt(&site.authority, ALICE.1, "closed").unwrap_err(), &[acl]);
    }
    assert_eq!(site.broker.client().values("t", 0), MECHANISMS);
    assert_eq!(site.broker.client().offset_at("closed", 0, LATEST), Ok(0));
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
    let refusals = [LIBRDKAFKA[0], LIBRDKAFKA[1], "TopicAuthorizationFailed"];
    logs_in_and_is_refused("kafka-python", refusals);
}
