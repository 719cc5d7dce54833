"""What could a crash lose, what do syncs cost, and would another flush setting help?"""

from panels import Section, board, figure, graph, heat, stack
from promql import buckets, mean, now, percentiles, quantile, rate, total

NO_WINDOW = "No topic has a flush window"
CORE = "{{instance}} core {{core}}"

WINDOW = Section(
    "Loss window",
    [
        figure(
            "Records at risk",
            "short",
            "Acknowledged and not yet durable: what a crash now would lose. 0 with no flush "
            "window.",
            total(now("unsynced_records")),
        ),
        figure(
            "Most at risk",
            "short",
            "The peak of that since the start, which scrapes may miss.",
            total(now("unsynced_records_peak")),
        ),
        figure(
            "Widest window",
            "s",
            "The largest flush.ms in force. 0 means that every topic syncs before it acknowledges.",
            f"max({now('flush_window_seconds')})",
        ),
        figure(
            "Waiting for a sync",
            "short",
            "Records that are appended and not yet acknowledged. They are not at risk.",
            total(now("waiting_records")),
        ),
    ],
    [
        graph(
            "Age against the bound",
            "s",
            "The oldest unsynced record, and its topic's flush.ms. Past the bound the disk has "
            "stalled, and nothing more is acknowledged.",
            {
                "{{topic}} age": f"max by (topic) ({now('topic_unsynced_age_seconds')})",
                "{{topic}} bound": f"max by (topic) ({now('topic_flush_window_seconds')})",
            },
        ).no_value(NO_WINDOW),
        graph(
            "Window used",
            "percentunit",
            "The nearer of each topic's bounds, in time or records. Above the line, producers are "
            "about to wait.",
            {"{{topic}}": f"max by (topic) ({now('topic_flush_window_used_ratio')})"},
            limit=0.8,
        ).no_value(NO_WINDOW),
    ],
    [
        graph(
            "Unsynced records",
            "short",
            "What a crash would have lost at each scrape.",
            {"{{instance}}": now("unsynced_records")},
        ),
        graph(
            "Acknowledgements held",
            "ops",
            "How often a full window made a producer wait. Above 0, the window is too narrow for "
            "this disk and load.",
            {"{{instance}}": rate("acknowledgement_hold_seconds_count")},
        ),
        graph(
            "Time held",
            "s",
            "How long those producers waited.",
            percentiles("acknowledgement_hold_seconds"),
        ).no_value("Nothing was held"),
    ],
)

LATENCY = Section(
    "Latency",
    [
        heat(
            "Produce latency",
            "s",
            "Requests a second at each latency. Two bands are topics with a flush window and "
            "topics without.",
            buckets("produce_latency_seconds"),
        ),
        heat(
            "Sync duration",
            "s",
            "Commits a second at each duration. A band that jumps upwards is a disk being "
            "throttled.",
            buckets("sync_duration_seconds"),
        ),
    ],
    [
        graph(
            "Produce percentiles",
            "s",
            "Close to the sync's, the disk sets the latency, and a flush window would cut it. Far "
            "above, look at the cores' CPU.",
            percentiles("produce_latency_seconds"),
        ),
        graph(
            "Sync percentiles",
            "s",
            "Time to write and sync one commit. A flush.ms under four times the p99 gains little.",
            percentiles("sync_duration_seconds"),
        ),
    ],
)

STAGE_NAMES = ["queue", "validation", "write", "sync", "replication", "reply"]
STAGE_BUCKETS = total(rate("produce_stage_seconds_bucket"), "stage, le")

STAGES = Section(
    "Where an acknowledgement's time goes",
    [
        stack(
            "Mean time in each stage",
            "s",
            "The top edge is the mean produce latency. Sync is the disk, for writing too. Queue is "
            "mostly the wait for the commit round before, so it grows with sync.",
            {name: mean("produce_stage_seconds", f'stage="{name}"') for name in STAGE_NAMES},
        ),
        graph(
            "p99 of each stage",
            "s",
            "Percentiles do not add up, so these are not stacked. The broker's log names the "
            "likely cause when a request takes over 25 ms.",
            {"{{stage}}": f"histogram_quantile(0.99, {STAGE_BUCKETS})"},
        ),
    ],
)

COMMITS = Section(
    "Group commit",
    [
        graph(
            "Message rate",
            "cps",
            "Records stored each second. Compare it before and after a change of flush settings.",
            {"{{instance}}": rate("records_in_total")},
        ),
        graph(
            "Records for each sync",
            "short",
            "Records that share one commit. It should grow with the load; near 1, each record "
            "pays for a sync.",
            {"mean": mean("commit_records"), "p99": quantile(0.99, "commit_records")},
        ),
        graph(
            "Bytes for each sync",
            "bytes",
            "Small commits are bound by the disk's latency, large ones by its bandwidth.",
            {"mean": mean("commit_bytes"), "p99": quantile(0.99, "commit_bytes")},
        ),
    ],
    [
        graph(
            "Syncs",
            "ops",
            "All syncs also include those of checkpoints, segments and directories. Hold them "
            "against the disk's IOPS.",
            {
                "commits": total(rate("sync_duration_seconds_count")),
                "all syncs": total(rate("syncs_total")),
            },
        ),
        graph(
            "Bytes written",
            "binBps",
            "Large batches are written about once. Small ones go to the journal, padded to a "
            "block, and are moved later unless they expire first.",
            {
                "to disk": total(rate("disk_written_bytes_total")),
                "from producers": total(rate("bytes_in_total")),
                "moved": total(rate("moved_bytes_total")),
            },
        ),
        graph(
            "Journal in use",
            "bytes",
            "What a restart would replay. It falls at each checkpoint.",
            {"{{instance}}": now("journal_used_bytes")},
        ),
        graph(
            "Backlog of moves",
            "percentunit",
            "The fullest core's journal. At 100% writes wait until records have moved out of it.",
            {"{{instance}}": now("journal_backlog_ratio")},
        ),
        graph(
            "Shared files",
            "bytes",
            "The disk space of journal files and sorted files, whose records have yet to reach "
            "their partitions' own files.",
            {"{{instance}}": now("shared_file_bytes")},
        ),
        graph(
            "Age of deleted bytes",
            "s",
            "For how long a shared file has held records that were deleted. It stays under an hour "
            "while the disk has room.",
            {"{{instance}}": now("deleted_bytes_age_seconds")},
        ),
    ],
)

CORES = Section(
    "Cores",
    [
        graph(
            "Disk wait",
            "percentunit",
            "The share of time with a commit on its way to the disk. At 100% syncs run back to "
            "back, and more load makes each one larger.",
            {CORE: rate("core_disk_wait_seconds_total")},
            limit=1,
        ),
        graph(
            "CPU of each core",
            "percentunit",
            "Near 100% the core is the limit, and no flush setting helps: use larger batches, or "
            "more partitions and cores.",
            {CORE: rate("core_cpu_seconds_total")},
            limit=1,
        ),
    ],
    [
        graph(
            "Records of each core",
            "cps",
            "One line far above the others is a hot partition.",
            {CORE: rate("core_records_total")},
        ),
        graph(
            "Partitions of each core",
            "short",
            "A partition belongs to one core, so a topic needs several to use them all.",
            {CORE: now("core_partitions")},
        ),
    ],
)

SCRUBBER = Section(
    "Scrubber",
    [
        graph(
            "Time since all was checked",
            "s",
            "It falls at the end of each pass. Above the interval, the scrubber is behind.",
            {
                "{{instance}}": now("scrub_age_seconds"),
                "interval": f"min({now('scrub_interval_seconds')})",
            },
        ),
        graph(
            "Pass done",
            "percentunit",
            "The share of the current pass that has been read, on the slowest core.",
            {"{{instance}}": now("scrub_progress_ratio")},
            limit=1,
        ),
        graph(
            "Damage",
            "short",
            "Found and mended since each start. Partitions that stay damaged need you.",
            {
                "places found": total(now("damage_found_total")),
                "segments mended": total(now("mended_segments_total")),
                "partitions still damaged": total(now("damaged_logs")),
            },
        ),
    ],
)

DASHBOARD = board(
    "durability", "durability and flush tuning", [WINDOW, LATENCY, STAGES, COMMITS, CORES, SCRUBBER]
)
