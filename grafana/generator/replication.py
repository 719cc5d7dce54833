"""Is every partition led and fully copied, and how often do leaders change?"""

from panels import Section, board, figure, graph
from promql import mean, now, quantile, rate, total

NO_ELECTION = "No leader was elected"
# Every node knows of all partitions without a leader, and only a leader of its followers.
OFFLINE = f"max({now('offline_partitions')})"
UNDER_MINIMUM = total(now("under_min_isr_partitions"))
UNDER_REPLICATED = total(now("under_replicated_partitions"))

HEALTH = Section(
    "Health",
    [
        figure(
            "Offline partitions",
            "none",
            "Partitions without a leader. They take no reads and no writes.",
            OFFLINE,
            red_from=1,
        ),
        figure(
            "Under the minimum",
            "none",
            "Partitions with fewer than min.insync.replicas in sync. They refuse acks=all, and "
            "consumers see no new records.",
            UNDER_MINIMUM,
            red_from=1,
        ),
        figure(
            "Under-replicated",
            "none",
            "Partitions with a replica out of sync. They can bear fewer further failures.",
            UNDER_REPLICATED,
            red_from=1,
        ),
        figure(
            "Fenced brokers",
            "none",
            "Brokers that have stopped or gone silent, and are not unregistered.",
            f"max({now('fenced_brokers')})",
            red_from=1,
        ),
        figure(
            "Active controllers",
            "none",
            "A cluster has 1. With 0, no leader is elected and no topic can change.",
            total(now("active_controller")),
        ),
        figure(
            "Partitions",
            "none",
            "Partitions of the cluster, each counted once.",
            f"max({now('cluster_partitions')})",
        ),
    ],
    [
        graph(
            "Partitions in trouble",
            "none",
            "A restart shows as a short step of under-replicated ones. The other two should stay "
            "at 0 through it.",
            {
                "under-replicated": UNDER_REPLICATED,
                "under the minimum": UNDER_MINIMUM,
                "offline": OFFLINE,
            },
        ),
        graph(
            "Replicas of each broker",
            "none",
            "If they are uneven, `flushline reassign --generate` proposes a better spread.",
            {"{{instance}}": now("partitions")},
        ),
        graph(
            "Leaders of each broker",
            "none",
            "A broker that has restarted leads nothing until the next rebalance, or `flushline "
            "cluster elect`.",
            {"{{instance}}": now("leader_partitions")},
        ),
    ],
)

FOLLOWERS = Section(
    "Followers",
    [
        graph(
            "Replica lag",
            "short",
            "For each leader, the most records that any follower lacks. A climb is a follower "
            "that is down or cannot keep up.",
            {"{{instance}}": now("replica_lag_records")},
        ),
        graph(
            "Bytes copied",
            "binBps",
            "What each broker fetches from leaders. It rises while one catches up or takes over "
            "reassigned partitions.",
            {"{{instance}}": rate("replicated_bytes_total")},
        ),
    ],
)

ELECTIONS = Section(
    "Elections",
    [
        graph(
            "Leader elections",
            "ops",
            "Partitions that get a new leader each second. Expect bursts at failures, restarts, "
            "rebalances and reassignments.",
            {"elections": total(rate("leader_elections_total"))},
        ),
        graph(
            "Election time",
            "s",
            "From the controller's decision until the quorum has it on disk. Noticing the failure "
            "comes on top.",
            {
                "mean": mean("leader_election_duration_seconds"),
                "p99": quantile(0.99, "leader_election_duration_seconds"),
            },
        ).no_value(NO_ELECTION),
        graph(
            "Unclean elections",
            "none",
            "Since each node started. Each may have lost acknowledged records.",
            {"{{instance}}": now("unclean_leader_elections_total")},
        ),
    ],
)

DASHBOARD = board("replication", "replication", [HEALTH, FOLLOWERS, ELECTIONS])
