//! Every intended difference from Kafka. The table in `docs/kafka-compatibility.md` is this list.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ApiKey::{self, *};

use super::draw::Both;
use super::mismatch::Difference;

pub(super) const DIFFERENCES: &[Difference] = &[
    Difference {
        subject: "An acknowledgement, by default",
        kafka: "The record is in the page cache.",
        flushline: "The record is synced, with `acks=1` too. Consumers see it only then.",
        rule: None,
    },
    Difference {
        subject: "`flush.ms`, `flush.messages`",
        kafka: "Make syncs more frequent.",
        flushline: "Allow acknowledgement before the sync, within an [enforced \
            bound](settings.md#flush-windows).",
        rule: None,
    },
    Difference {
        subject: "Size of a fetch response",
        kafka: "Up to the request's limits.",
        flushline: "Less when memory is scarce; always at least one batch.",
        rule: None,
    },
    Difference {
        subject: "An offset that was committed in a lost tail",
        kafka: "Returned as it is.",
        flushline: "Clamped to where the log ended.",
        rule: None,
    },
    Difference {
        subject: "Records of `__consumer_offsets`",
        kafka: "Kafka's format, which some lag monitors read.",
        flushline: "Flushline's own; lag is a [metric](metrics.md#consumer-groups).",
        rule: None,
    },
    Difference {
        subject: "Default listener",
        kafka: "Every interface.",
        flushline: "`127.0.0.1`.",
        rule: None,
    },
    Difference {
        subject: "`log.dirs`",
        kafka: "Several directories.",
        flushline: "One, in Flushline's own format.",
        rule: None,
    },
    Difference {
        subject: "A broker's settings",
        kafka: "Many change while it runs.",
        flushline: "Change with a restart. A topic's [change while it runs](topics.md#settings).",
        rule: Some(|it| {
            it.is_at(&[DescribeConfigs], "read_only") && it.path.contains("[\"1\" 4]")
                || it.path == "responses[\"1\" 4].error_code"
                    && it.request.contains("config_operation: 0")
        }),
    },
    Difference {
        subject: "`min.insync.replicas=2` on a topic with one replica",
        kafka: "Accepted.",
        flushline: "Refused with `INVALID_CONFIG`.",
        rule: None,
    },
    Difference {
        subject: "Topic settings for index files, throttles, tiered storage and compression levels",
        kafka: "Take effect.",
        flushline: "Are stored, and [have no effect](settings.md#kafkas-other-settings). Some are \
            described as strings.",
        rule: Some(|it| {
            it.is_at(&[DescribeConfigs], "config_type")
                && it.ours == "2"
                && ["throttled", "remote.", "decompressed"]
                    .iter()
                    .any(|name| it.path.contains(name))
        }),
    },
    Difference {
        subject: "A topic's `max.message.bytes` above what the broker's memory allows",
        kafka: "Accepted.",
        flushline: "Accepted, but a batch above [that limit](settings.md#memory) gets `MESSAGE_TOO_LARGE`.",
        rule: None,
    },
    Difference {
        subject: "A record from the future, if its topic allows it",
        kafka: "Keeps its segment until that time has passed.",
        flushline: "Ages from the last write to its segment.",
        rule: None,
    },
    Difference {
        subject: "A retried batch",
        kafka: "Is answered with the original's time.",
        flushline: "Is answered with the retry's time under `LogAppendTime`, and else with none. \
            The record keeps the original's.",
        rule: Some(|it| {
            it.is_at(&[Produce], "log_append_time_ms")
                && it.ours == "-1"
                && it.path.contains("plain")
        }),
    },
    Difference {
        subject: "`min.insync.replicas`, `replica.lag.time.max.ms` and \
            `broker.session.timeout.ms`, by default",
        kafka: "1, 30 s and 9 s.",
        flushline: "2 with three replicas, 10 s and 2 s.",
        rule: None,
    },
    Difference {
        subject: "`default.replication.factor`, by default",
        kafka: "1.",
        flushline: "3, or the number of voters if that is less.",
        rule: None,
    },
    Difference {
        subject: "DeleteRecords, DeleteGroups and OffsetDelete without a quorum",
        kafka: "Served, by the ACLs that the broker last heard of.",
        flushline: "Refused with an error that clients retry.",
        rule: None,
    },
    Difference {
        subject: "SASL PLAIN",
        kafka: "Checks the passwords in the JAAS line.",
        flushline: "Also checks stored SCRAM credentials.",
        rule: None,
    },
    Difference {
        subject: "The brokers' own account",
        kafka: "Needs `super.users` or `ClusterAction`.",
        flushline: "Is a super user.",
        rule: None,
    },
    Difference {
        subject: "An open listener for nodes beside a secured one for clients",
        kafka: "Allowed.",
        flushline: "[Stops the start](security.md#between-nodes).",
        rule: None,
    },
    Difference {
        subject: "An ACL with a host's name",
        kafka: "Accepted, and never matches.",
        flushline: "Refused: give an address.",
        rule: None,
    },
    Difference {
        subject: "Topics whose names differ only in `.` and `_`",
        kafka: "Collide.",
        flushline: "May both exist.",
        rule: None,
    },
    Difference {
        subject: "APIs, versions and features",
        kafka: "More of them.",
        flushline: "[Those above](#apis).",
        rule: Some(|it| it.api == ApiVersions && !it.path.ends_with("error_code")),
    },
    Difference {
        subject: "A fetch session",
        kafka: "Serves any client that names it. Their number is limited.",
        flushline: "Serves only the principal that opened it. Their [memory](settings.md#memory) \
            is limited too.",
        rule: None,
    },
    Difference {
        subject: "Metadata for a topic that it creates",
        kafka: "Answers `UNKNOWN_TOPIC_OR_PARTITION` until the topic exists.",
        flushline: "Waits, and answers with the topic.",
        rule: Some(|it| {
            it.api == Metadata
                && it.errors_around() == [Some(UnknownTopicOrPartition), None]
                && it.request.contains("allow_auto_topic_creation: true")
        }),
    },
    Difference {
        subject: "The `Delete` right on the cluster, or `ClusterAction`",
        kafka: "Allows deleting any topic, or asking for any epoch's end.",
        flushline: "Neither: both need a right on the topic.",
        rule: Some(|it| {
            matches!(it.api, DeleteTopics | OffsetForLeaderEpoch)
                && it.user == "alice"
                && it.errors_around()[1] == Some(TopicAuthorizationFailed)
        }),
    },
    Difference {
        subject: "An ACL to create that has `ANY` or `MATCH`",
        kafka: "Fails its whole request with `UNKNOWN_SERVER_ERROR`.",
        flushline: "Is refused with `INVALID_REQUEST`.",
        rule: Some(|it| {
            it.api == CreateAcls
                && it.errors() == Some([Some(UnknownServerError), Some(InvalidRequest)])
        }),
    },
    Difference {
        subject: "A user whom one request names twice",
        kafka: "Is refused.",
        flushline: "Is described once, or gets both mechanisms changed together.",
        rule: Some(|it| {
            matches!(it.api, DescribeUserScramCredentials | AlterUserScramCredentials)
                && matches!(
                    it.errors_around(),
                    [Some(DuplicateResource), None | Some(ResourceNotFound)]
                )
        }),
    },
    Difference {
        subject: "A batch that is cut short or empty",
        kafka: "`INVALID_RECORD`.",
        flushline: "`CORRUPT_MESSAGE`.",
        rule: Some(|it| {
            let faulty_records = it.path.replace("error_code", "record_errors[");
            it.api == Produce
                && it.errors() == Some([Some(InvalidRecord), Some(CorruptMessage)])
                && !it.fields[0].keys().any(|path| path.starts_with(&faulty_records))
        }),
    },
    Difference {
        subject: "An illegal topic name, outside creation",
        kafka: "Is an unknown topic in some requests, and an invalid one in others.",
        flushline: "Either error, and not always the one that Kafka gives.",
        rule: Some(|it| {
            matches!(
                it.api,
                CreatePartitions | DescribeProducers | AlterConfigs | IncrementalAlterConfigs
            ) && matches!(
                it.errors(),
                Some(
                    [Some(UnknownTopicOrPartition), Some(InvalidTopicException)]
                        | [Some(InvalidTopicException), Some(UnknownTopicOrPartition)]
                )
            )
        }),
    },
    Difference {
        subject: "A request with several faults",
        kafka: "Is refused for one of them.",
        flushline: "May be refused for another.",
        rule: Some(|it| {
            it.errors().is_some_and(|errors| names_another_fault(it.api, errors))
                && !(it.ours == InvalidRequiredAcks.code().to_string()
                    && it.request.contains("acks: -1,"))
        }),
    },
    Difference {
        subject: "The other fields beside an error code",
        kafka: "Echo parts of the request, or have the log's start.",
        flushline: "May be empty or echo other parts.",
        rule: Some(|it| {
            let [kafka, ours] = it.errors_around();
            kafka.is_some_and(|error| error != MemberIdRequired || !it.path.ends_with("member_id"))
                && (kafka == ours || it.api == Produce)
                && it.errors().is_none()
                && !it.path.contains("record_errors")
        }),
    },
    Difference {
        subject: "A topic without partitions in an answer",
        kafka: "Is mostly left out, and listed by ElectLeaders.",
        flushline: "Is listed if the request has it, and left out by ElectLeaders.",
        rule: Some(|it| it.is_empty_topic()),
    },
    Difference {
        subject: "Aborted transactions in a fetch",
        kafka: "May include some after the records that it returns. May be null when there are \
            none.",
        flushline: "Only those among the records. Never null with `read_committed`.",
        rule: Some(|it| {
            it.api == Fetch
                && it.path.contains("aborted_transactions")
                && it.request.contains("isolation_level: 1")
                && it.kafka == "None"
                && !it.fields[1].keys().any(|path| path.starts_with(&format!("{}[", it.path)))
        }),
    },
    Difference {
        subject: "The greatest timestamp after DeleteRecords",
        kafka: "May be that of a deleted record.",
        flushline: "Is that of a record that can be read.",
        rule: Some(|it| {
            it.api == ListOffsets
                && it.request.contains("timestamp: -3")
                && it.errors().is_none()
                && it.path.contains("strict")
        }),
    },
    Difference {
        subject: "OffsetFetch for all stable offsets",
        kafka: "Leaves out a partition whose first offset is in an open transaction.",
        flushline: "Lists it with `UNSTABLE_OFFSET_COMMIT`.",
        rule: Some(|it| {
            it.api == OffsetFetch
                && it.kafka == "absent"
                && it.request.contains("topics: None")
                && it.request.contains("require_stable: true")
                && it.fields[1]
                    .iter()
                    .filter(|(path, _)| path.starts_with(&it.path) && path.ends_with("error_code"))
                    .all(|(_, code)| *code == UnstableOffsetCommit.code().to_string())
        }),
    },
    Difference {
        subject: "`coordinator_epoch` in DescribeProducers and in markers",
        kafka: "The coordinator's leader epoch.",
        flushline: "The number of the producer's last transaction that ended there.",
        rule: Some(|it| it.is_at(&[DescribeProducers], "coordinator_epoch")),
    },
    Difference {
        subject: "The size of a partition",
        kafka: "That of its files.",
        flushline: "That of its synced batches, as they were sent.",
        rule: Some(|it| it.is_at(&[DescribeLogDirs], "partition_size")),
    },
    Difference {
        subject: "DescribeQuorum",
        kafka: "Counts records, lists a lone node's address, and has errors by partition.",
        flushline: "Counts entries, lists the addresses in `controller.quorum.voters`, and has one \
            error.",
        rule: Some(|it| {
            it.api == DescribeQuorum
                && (it.errors_around().contains(&Some(UnknownTopicOrPartition))
                    && it.fields[0]
                        .iter()
                        .any(|(path, code)| path.ends_with("error_code") && code != "0")
                    || ["high_watermark", "nodes[]", "directory_id"]
                        .iter()
                        .any(|field| it.path.ends_with(field)))
        }),
    },
    Difference {
        subject: "The source that DescribeConfigs gives for `min.insync.replicas`",
        kafka: "A default of the cluster that was set at its start.",
        flushline: "The built-in default.",
        rule: Some(|it| {
            it.path.contains("[\"min.insync.replicas\"")
                && (it.path.ends_with("config_source") || it.path.contains(".synonyms["))
        }),
    },
    Difference {
        subject: "A value such as `False`, in the answer to CreateTopics",
        kafka: "As it was written.",
        flushline: "In its usual spelling.",
        rule: Some(|it| {
            it.is_at(&[CreateTopics], "value")
                && it.kafka.to_lowercase().replace([' ', '+'], "") == it.ours
        }),
    },
    Difference {
        subject: "Topic settings that Kafka 4 lacks",
        kafka: "None.",
        flushline: "`message.timestamp.difference.max.ms` and \
            `reassignment.throttle.bytes.per.second`.",
        rule: Some(|it| {
            it.kafka == "absent"
                && ["difference.max.ms\"]", "throttle.bytes.per.second\"]"]
                    .iter()
                    .any(|name| it.path.ends_with(name))
        }),
    },
    Difference {
        subject: "`cleanup.policy=Compact`, a malformed list of throttled replicas, or a topic \
            setting that Kafka 4 has dropped",
        kafka: "Refused.",
        flushline: "Accepted.",
        rule: None,
    },
    Difference {
        subject: "A built-in default among a setting's synonyms",
        kafka: "Is listed if a broker setting of the same unit has it.",
        flushline: "Is always listed, under the topic's name if no broker setting has it.",
        rule: Some(|it| {
            it.api == DescribeConfigs && it.path.contains(".synonyms[") && it.path.ends_with(" 5]")
        }),
    },
    Difference {
        subject: "A change of a setting that has no value",
        kafka: "`INVALID_REQUEST`.",
        flushline: "AlterConfigs drops the setting, and IncrementalAlterConfigs gives \
            `INVALID_CONFIG`.",
        rule: Some(|it| {
            matches!(it.api, AlterConfigs | IncrementalAlterConfigs)
                && it.request.contains("value: None")
                && matches!(it.errors(), Some([Some(InvalidRequest), None | Some(InvalidConfig)]))
        }),
    },
    Difference {
        subject: "Subtracting a misspelled `cleanup.policy`",
        kafka: "Succeeds, and changes nothing.",
        flushline: "`INVALID_CONFIG`.",
        rule: Some(|it| {
            it.api == IncrementalAlterConfigs
                && it.request.contains("config_operation: 3, value: Some(\"shred\")")
                && it.errors() == Some([None, Some(InvalidConfig)])
        }),
    },
    Difference {
        subject: "A group that has never had a member, and has no offset",
        kafka: "Stays until its next cleanup.",
        flushline: "Is gone at once.",
        rule: Some(|it| {
            it.api == DeleteGroups
                && it.path.contains("refused")
                && it.errors() == Some([None, Some(GroupIdNotFound)])
        }),
    },
    Difference {
        subject: "WriteTxnMarkers",
        kafka: "Writes any marker, behind the coordinator's back.",
        flushline: "[Only aborts](transactions.md#aborting-a-transaction) an open transaction, in all its partitions.",
        rule: Some(|it| {
            it.api == WriteTxnMarkers && it.errors() == Some([None, Some(InvalidTxnState)])
        }),
    },
    Difference {
        subject: "ListTransactions with a duration",
        kafka: "Also lists ids that have begun no transaction.",
        flushline: "Leaves them out.",
        rule: Some(|it| {
            it.api == ListTransactions
                && it.ours == "absent"
                && it.request.contains("duration_filter: 900000")
        }),
    },
];

fn names_another_fault(api: ApiKey, errors: Both<Option<ResponseError>>) -> bool {
    let [Some(kafka), Some(ours)] = errors else { return false };
    let ours_may_be: &[ResponseError] = match (api, kafka) {
        (Produce, InvalidRecord) => &[InvalidRequiredAcks, MessageTooLarge],
        (Produce, TransactionalIdAuthorizationFailed) => &[TopicAuthorizationFailed],
        (Produce, _) => &[InvalidRequiredAcks],
        (AlterConfigs | IncrementalAlterConfigs, InvalidConfig | InvalidRequest) => &[
            UnknownTopicOrPartition,
            InvalidTopicException,
            TopicAuthorizationFailed,
            InvalidConfig,
        ],
        (DescribeProducers, InvalidTopicException) => &[TopicAuthorizationFailed],
        (CreateTopics, InvalidConfig) => {
            &[InvalidReplicationFactor, InvalidPartitions, InvalidReplicaAssignment, InvalidRequest]
        }
        _ => &[],
    };
    ours_may_be.contains(&ours)
}
