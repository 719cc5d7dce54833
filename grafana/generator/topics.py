"""Which topics carry the load and take the space, and which groups are behind?"""

from panels import Section, board, choice, graph, ranking
from promql import now, rate, total

TOPIC = 'topic=~"$topic"'
LAG = now("kafka_consumergroup_lag", TOPIC, 'consumergroup=~"$group"')
GROUP_LAG = total(LAG, "consumergroup, topic")
GROUP = "{{consumergroup}} in {{topic}}"
NO_GROUP = "No group has committed an offset"
RECORDS_IN = rate("topic_records_in_total", TOPIC)
TOPIC_RATE = total(RECORDS_IN, "topic")
SIZE = now("topic_size_bytes", TOPIC)


def largest(expression: str) -> dict[str, str]:
    return {"{{topic}}": f"topk(20, {total(expression, 'topic')})"}


TOPICS = Section(
    "Topics",
    [
        graph(
            "Records in",
            "cps",
            "Records stored each second, for the 20 busiest topics at each moment.",
            largest(RECORDS_IN),
        ),
        graph(
            "Bytes in",
            "binBps",
            "Batches as stored, so after compression. The 20 busiest topics.",
            largest(rate("topic_bytes_in_total", TOPIC)),
        ),
        graph(
            "Bytes out",
            "binBps",
            "Batches fetched, by all consumers together. The 20 busiest topics.",
            largest(rate("topic_bytes_out_total", TOPIC)),
        ),
    ],
    [
        graph(
            "Size",
            "bytes",
            "The 20 largest topics. Retention and compaction show as steps down.",
            largest(SIZE),
        ),
        ranking(
            "Size now",
            "bytes",
            "Summed over all replicas. Shorten the retention of those at the top.",
            "Size",
            total(SIZE, "topic"),
        ),
        ranking(
            "Replicas",
            "none",
            "A topic's partitions times its replication factor. It uses at most this many cores.",
            "Replicas",
            total(now("topic_partitions", TOPIC), "topic"),
        ),
    ],
)

GROUPS = Section(
    "Consumer lag",
    [
        graph(
            "Lag",
            "short",
            "Records after each group's committed offsets. A sawtooth is the commit interval; a "
            "climb is a group that cannot keep up.",
            {GROUP: f"topk(20, {GROUP_LAG})"},
        ).no_value(NO_GROUP),
        graph(
            "Lag as time",
            "s",
            "How long producers take, at their present rate, to write that many records. Idle "
            "topics are left out.",
            {GROUP: f"topk(20, {GROUP_LAG} / on (topic) group_left () ({TOPIC_RATE} > 0))"},
        ),
    ],
    [
        ranking(
            "Lag now",
            "short",
            "Every group with a committed offset, also one with no members.",
            "Lag",
            GROUP_LAG,
        ).no_value(NO_GROUP),
        ranking(
            "Partitions furthest behind",
            "short",
            "The top 50. One far ahead of the rest of its topic has a stuck consumer or a hot key.",
            "Lag",
            f"topk(50, {total(LAG, 'consumergroup, topic, partition')})",
        ).no_value(NO_GROUP),
    ],
)

TRANSACTIONS = Section(
    "Transactions",
    [
        graph(
            "Open transactions",
            "none",
            "Those that each broker coordinates, and that are open or still ending.",
            {"{{instance}}": now("open_transactions")},
        ),
        graph(
            "Oldest open transaction",
            "s",
            "Consumers with read_committed wait behind it, until it ends or its timeout aborts it.",
            {"{{instance}}": now("oldest_transaction_age_seconds")},
        ),
    ],
)

DASHBOARD = board(
    "topics",
    "topics and consumer lag",
    [TOPICS, GROUPS, TRANSACTIONS],
    choice("topic", "Topic", now("topic_partitions"), "topic").all_value(".*"),
    # A group's name may hold a line break, which Prometheus 2 does not match with a plain dot.
    choice("group", "Group", now("kafka_consumergroup_lag"), "consumergroup").all_value("(?s).*"),
)
