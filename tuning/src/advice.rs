//! Turns a decision into what the user applies: lines for each client, and commands. Names in a
//! command are quoted, so that a shell takes each as one word.

use flushline_bench::{Acks, Workload};
use serde::Serialize;

use crate::change::{Change, Producer};
use crate::decision::{Decision, Verdict};
use crate::document::{Block, printable};
use crate::setting::Setting;
use crate::sweep::Outcome;

/// The default of the Java client's `buffer.memory`.
const JAVA_BUFFER_BYTES: u64 = 32 << 20;
/// The default of librdkafka's `batch.num.messages`.
const LIBRDKAFKA_BATCH_RECORDS: u32 = 10_000;
const CODE_CHANGE: &str = "Each request holds one record. If the application waits for each \
    acknowledgement before it sends the next record, no setting can batch them, and linger.ms only \
    adds to each wait. The code must change first: send without get() or flush() after each \
    record, and check the results in a callback.";

/// What the advice is for.
pub(crate) struct Subject<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) current: Setting,
    pub(crate) topic: &'a str,
    /// The flags that lead a command to the topic's broker, with their values.
    pub(crate) connection: &'a [(&'static str, String)],
}

#[derive(Debug, Serialize)]
pub(crate) struct Advice {
    pub(crate) verdict: Verdict,
    pub(crate) recommended: Option<Setting>,
    pub(crate) reason: String,
    pub(crate) noise_warning: Option<String>,
    /// For `server.properties`. Empty for the default.
    broker_lines: Vec<String>,
    topic_lines: Vec<String>,
    /// `None` if nothing should change.
    change: Option<Proposal>,
    /// A window, for a producer that cannot change.
    alternative: Option<Proposal>,
}

/// One change, ready to apply.
#[derive(Debug, Serialize)]
struct Proposal {
    summary: String,
    #[serde(flatten)]
    change: Change,
    /// `None` if the change was not measured.
    predicted_records_per_second: Option<f64>,
    may_need_code_change: bool,
    /// The workload after the change. Each field is an option of `flushline bench`.
    bench: Workload,
    bench_flags: String,
    java: Vec<String>,
    librdkafka: Vec<String>,
    spring: Vec<String>,
    configs_command: Option<String>,
    /// Empty if the topic has a setting that could hide them.
    broker_lines: Vec<String>,
}

impl Advice {
    pub(crate) fn new(decision: &Decision, outcomes: &[Outcome], subject: &Subject<'_>) -> Self {
        let propose = |change: Option<Change>| {
            let change = change.filter(|&it| it != Change::of_setting(subject.current))?;
            let outcome = outcomes.iter().find(|outcome| outcome.change == change);
            Some(Proposal::new(change, outcome.map(|outcome| outcome.rate().median), subject))
        };
        let recommended = decision.chosen.map(|change| change.setting);
        let setting = recommended.unwrap_or_default();
        Self {
            verdict: decision.verdict,
            recommended,
            reason: decision.reason.clone(),
            noise_warning: decision.noise_warning.clone(),
            broker_lines: setting.broker_lines(),
            topic_lines: setting.topic_lines(),
            change: propose(decision.chosen),
            alternative: propose(decision.alternative),
        }
    }

    /// The lines to paste.
    pub(crate) fn blocks(&self) -> Vec<Block> {
        let mut blocks = Vec::new();
        for (role, proposal) in [("Recommended", &self.change), ("Alternative", &self.alternative)]
        {
            let Some(proposal) = proposal else { continue };
            blocks.push(Block::Subheading(format!("{role}: {}", proposal.summary)));
            if proposal.may_need_code_change {
                blocks.push(Block::Text(CODE_CHANGE.into()));
            }
            if proposal.change.producer.lz4 {
                let note = "What compression gains depends on your records, and it takes the \
                            producer's CPU. The figures here are for text that is compressed ahead.";
                blocks.push(Block::Text(note.into()));
            }
            let mut snippets = vec![
                ("Java client", proposal.java.clone()),
                ("librdkafka", proposal.librdkafka.clone()),
                ("Spring Boot", proposal.spring.clone()),
            ];
            if let Some(command) = &proposal.configs_command {
                snippets.push(("For one topic", vec![command.clone()]));
            }
            snippets
                .push(("Or for all topics, in server.properties", proposal.broker_lines.clone()));
            snippets.retain(|(_, lines)| !lines.is_empty());
            blocks.extend(snippets.into_iter().map(|(title, lines)| Block::Code(title, lines)));
        }
        blocks
    }
}

impl Proposal {
    fn new(change: Change, predicted: Option<f64>, subject: &Subject<'_>) -> Self {
        let (Change { setting, producer }, now) = (change, subject.workload);
        let bench = producer.apply(now);
        let (mut java, mut librdkafka) = (properties(producer), properties(producer));
        if let Some(batching) = producer.batching {
            // Each partition has one batch that fills, and one on its way.
            let bytes = 2 * u64::from(batching.batch_size) * u64::from(now.partitions);
            if bytes > JAVA_BUFFER_BYTES {
                java.push(("buffer.memory", bytes.to_string()));
            }
            if bench.records_per_batch() > LIBRDKAFKA_BATCH_RECORDS {
                librdkafka.push(("batch.num.messages", bench.records_per_batch().to_string()));
            }
        }
        let line = |(name, value): &(&str, String)| format!("{name}={value}");
        let is_single = now.records_per_batch() == 1 && now.batches_per_request() == 1;
        let is_unset = subject.current == Setting::default();
        Self {
            summary: change.to_string(),
            change,
            predicted_records_per_second: predicted,
            may_need_code_change: producer.is_changed() && is_single,
            bench_flags: bench_flags(&bench),
            bench,
            java: java.iter().map(line).collect(),
            broker_lines: if is_unset { setting.broker_lines() } else { Vec::new() },
            librdkafka: librdkafka.iter().map(line).collect(),
            spring: java.iter().map(|(name, value)| spring_line(name, value)).collect(),
            configs_command: (setting != subject.current)
                .then(|| configs_command(setting, subject)),
        }
    }
}

/// The properties that the Java client and librdkafka have in common.
fn properties(producer: Producer) -> Vec<(&'static str, String)> {
    let mut properties = Vec::new();
    if let Some(batching) = producer.batching {
        properties.push(("batch.size", batching.batch_size.to_string()));
        properties.push(("linger.ms", batching.linger_ms.to_string()));
    }
    if let Some(requests) = producer.in_flight {
        properties.push(("max.in.flight.requests.per.connection", requests.to_string()));
        // Without idempotence, a retry could reorder the requests in flight.
        properties.push(("enable.idempotence", "true".into()));
        properties.push(("acks", "all".into()));
    }
    if producer.lz4 {
        properties.push(("compression.type", "lz4".into()));
    }
    properties
}

fn spring_line(name: &str, value: &str) -> String {
    if ["acks", "batch.size", "buffer.memory", "compression.type"].contains(&name) {
        format!("spring.kafka.producer.{}={value}", name.replace('.', "-"))
    } else {
        format!("spring.kafka.producer.properties.{name}={value}")
    }
}

fn configs_command(setting: Setting, subject: &Subject<'_>) -> String {
    // Quoting fails only for a NUL, which `printable` escapes.
    let quoted = |word: &str| shlex::try_quote(&printable(word)).unwrap_or_default().into_owned();
    let mut words = vec!["flushline configs".to_owned()];
    words
        .extend(subject.connection.iter().map(|(flag, value)| format!("{flag} {}", quoted(value))));
    // With `=`, since a topic's name may start with a dash.
    words.push(format!("--alter --topic={}", quoted(subject.topic)));
    words.push(format!("--add-config {}", setting.topic_lines_from(subject.current).join(",")));
    words.join(" ")
}

/// The options with which `flushline bench` sends `workload`.
pub(crate) fn bench_flags(workload: &Workload) -> String {
    let Workload { partitions, record_size, batch_size, connections, in_flight, .. } = workload;
    let mut flags = vec![format!(
        "--partitions {partitions} --record-size {record_size} --batch-size {batch_size} \
         --batches-per-request {} --connections {connections} --in-flight {in_flight} \
         --compression {}",
        workload.batches_per_request(),
        workload.compression,
    )];
    flags
        .extend(workload.replication_factor.map(|factor| format!("--replication-factor {factor}")));
    flags.extend(workload.rate.map(|rate| format!("--rate {rate}")));
    if workload.acks != Acks::All {
        flags.push(format!("--acks {}", workload.acks as i16));
    }
    if workload.idempotent {
        flags.push("--idempotent".into());
    }
    if workload.keyed {
        flags.push("--keyed".into());
    }
    flags.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::change::Batching;
    use crate::examples::{single_records, window};

    #[test]
    fn each_client_gets_the_change_under_its_own_names() {
        let workload = Workload { partitions: 100, record_size: 10, ..single_records() };
        let subject = Subject {
            workload: &workload,
            current: Setting::default(),
            topic: "t",
            connection: &[],
        };
        let batching = Some(Batching { batch_size: 524_288, linger_ms: 50 });
        let producer = Producer { batching, in_flight: None, lz4: false };
        let proposal = Proposal::new(Change { producer, ..Change::default() }, None, &subject);

        assert_eq!(proposal.java, ["batch.size=524288", "linger.ms=50", "buffer.memory=104857600"]);
        assert_eq!(proposal.librdkafka[2..], ["batch.num.messages=52428"]);
        assert_eq!(proposal.spring[0], "spring.kafka.producer.batch-size=524288");
        assert_eq!(proposal.spring[1], "spring.kafka.producer.properties.linger.ms=50");
        assert!(proposal.bench_flags.contains("--batch-size 524288 --batches-per-request 2 "));
        assert_eq!(proposal.configs_command, None);
    }

    #[test]
    fn command_keeps_a_name_as_one_word_and_lifts_the_old_bound() {
        let (workload, topic) = (single_records(), "-a b'; $(c)");
        let current = Setting { flush_ms: None, flush_messages: Some(1) };
        let connection = [("--bootstrap-server", "[::1]:9092".to_owned())];
        let subject = Subject { workload: &workload, current, topic, connection: &connection };
        let words = shlex::split(&configs_command(window(10).setting, &subject)).unwrap();
        assert_eq!(words[3..6], ["[::1]:9092", "--alter", "--topic=-a b'; $(c)"]);
        assert_eq!(words[7..], ["flush.ms=10,flush.messages=9223372036854775807"]);
    }
}
