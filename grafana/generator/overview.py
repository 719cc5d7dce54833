"""Is the broker well, what does it carry, and what is it short of?"""

from panels import Section, board, figure, graph, ranking
from promql import now, percentiles, quantile, rate, total

POOL_USED = f"{now('memory_used_bytes')} / {now('memory_limit_bytes')}"

HEALTH = Section(
    "Health",
    [
        figure(
            "Brokers down",
            "none",
            "Brokers that do not answer, or are starting or stopping.",
            f"count({now('up')}) - ({total(now('serving'))} or vector(0))",
            red_from=1,
        ),
        figure(
            "Faulty logs",
            "none",
            "Offline partitions plus damaged ones. The broker's log names them.",
            total(f"{now('offline_logs')} + {now('damaged_logs')}"),
            red_from=1,
        ),
        figure(
            "Disk used",
            "percentunit",
            "The fullest data disk. Writes are refused a little short of 100%.",
            f"max(1 - {now('disk_free_bytes')} / {now('disk_size_bytes')})",
            red_from=0.9,
        ),
        figure(
            "Produce errors",
            "ops",
            "Batches refused each second. The panels of errors give the codes.",
            total(rate("produce_errors_total")),
            red_from=0.001,
        ),
        figure(
            "Produce p99",
            "s",
            "99 in 100 produce requests are answered within this time.",
            quantile(0.99, "produce_latency_seconds"),
        ),
        figure(
            "Partitions",
            "none",
            "Of all topics, the internal ones included. Each replica counts.",
            total(now("partitions")),
        ),
    ],
)

TRAFFIC = Section(
    "Traffic",
    [
        graph(
            "Records in",
            "cps",
            "Records stored each second. A producer's duplicates are left out.",
            {"{{instance}}": rate("records_in_total")},
        ),
        graph(
            "Bytes in and out",
            "binBps",
            "Out is about in times the groups that read. More means that one is catching up.",
            {"in": total(rate("bytes_in_total")), "out": total(rate("bytes_out_total"))},
        ),
        graph(
            "Requests",
            "reqps",
            "Many requests for few records mean small batches: raise the producers' linger.ms.",
            {
                "produce": total(rate("produce_latency_seconds_count")),
                "fetch": total(rate("fetch_latency_seconds_count")),
                "HTTP": total(rate("http_requests_total")),
            },
        ),
    ],
    [
        graph(
            "Produce latency",
            "s",
            "From a request's last byte to its answer. With no flush window, expect one to two "
            "syncs.",
            percentiles("produce_latency_seconds"),
        ),
        graph(
            "Fetch latency",
            "s",
            "Without the wait for new records. It rises when consumers read old records from disk.",
            percentiles("fetch_latency_seconds"),
        ),
    ],
    [
        graph(
            "Errors",
            "ops",
            "Error codes answered each second. Rebalances and new topics cause a few; a lasting "
            "line needs a look.",
            {
                "{{request}} {{error}}": total(rate("request_errors_total"), "request, error"),
                "HTTP": total(rate("http_errors_total")),
                "HTTP records skipped": total(rate("http_skipped_records_total")),
            },
        ),
        ranking(
            "Errors since the start",
            "short",
            "Every code answered since each broker started, also those too rare for the graph.",
            "Count",
            total(now("request_errors_total"), "request, error"),
        ),
    ],
)

RESOURCES = Section(
    "Resources",
    [
        graph(
            "CPU",
            "percentunit",
            "100% is one CPU. The durability dashboard shows each core.",
            {"{{instance}}": rate("process_cpu_seconds_total")},
        ),
        graph(
            "Memory",
            "bytes",
            "Resident memory. It should level off: memory.budget.bytes caps buffers and caches.",
            {"{{instance}}": now("process_resident_memory_bytes")},
        ),
        graph(
            "Free disk space",
            "bytes",
            "It should level off once retention deletes as much as is written.",
            {"{{instance}}": now("disk_free_bytes")},
        ),
    ],
    [
        graph(
            "Connections",
            "short",
            "Open client connections. A steady climb is a client that leaks them.",
            {"{{instance}}": now("connections")},
        ),
        graph(
            "Connections dropped",
            "ops",
            "Closed for a bad request, a stall or max.connections. The broker's log says which.",
            {"{{instance}}": rate("connections_dropped_total")},
        ),
        graph(
            "Open files",
            "percentunit",
            "Files and sockets, as a share of the process's limit. Raise the limit if this nears "
            "100%.",
            {"{{instance}}": f"{now('process_open_fds')} / {now('process_max_fds')}"},
            limit=1,
        ),
    ],
    [
        graph(
            "Memory pools in use",
            "percentunit",
            "Clients wait while a pool is full. Records stay in theirs until they are synced.",
            {"{{pool}}": f"max by (pool) ({POOL_USED})"},
            limit=1,
        ),
        graph(
            "Waits for memory",
            "ops",
            "Requests that found their pool full. If the disk is not busy, raise "
            "memory.budget.bytes.",
            {"{{pool}}": total(rate("memory_waits_total"), "pool")},
        ),
    ],
)

DASHBOARD = board("overview", "overview", [HEALTH, TRAFFIC, RESOURCES])
