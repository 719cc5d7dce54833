"""Keeps a broker under a mixed load, and says whether its memory, open files and p99 stay flat.

Stock idempotent producers write to a topic under retention and to a compacted one, and a group
reads both. Producers and members come and go throughout. Beside them, `flushline bench` writes at
half of the peak that it has just measured. The exit status is 1 if a client fails or stands still;
as in `flushline bench suite`, a missed target is a result.
"""

import argparse
import json
import mmap
import multiprocessing
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

PERIODS = 30
CLIENT_LIFE_SECONDS = 20
PROBE_INTERVAL_SECONDS = 0.02
MIB = 1 << 20

SETTINGS = {
    "log.dirs": "data",
    "listeners": "PLAINTEXT://127.0.0.1:0",
    "http.listener": "",
    "metrics.listener": "",
    # The clients need a CPU too.
    "num.cores": max(1, len(os.sched_getaffinity(0)) - 1),
    "log.segment.bytes": 8 * MIB,
    "log.retention.bytes": 32 * MIB,
    "log.retention.check.interval.ms": 1000,
    "log.cleaner.backoff.ms": 1000,
    "producer.id.expiration.ms": 60_000,
    "producer.id.expiration.check.interval.ms": 10_000,
    "group.initial.rebalance.delay.ms": 0,
}

# 16 KiB batches, which go through the journal. Retention, not --max-mib, bounds the disk use.
LOAD = "--partitions 100 --connections 8 --batches-per-request 16 --max-mib 1000000 --json"

# The most that the last third's median may be, as a multiple of the first third's.
FLAT = {"memory_mib": 1.1, "open_files": 1.1, "disk_mib": 1.25, "p99_ms": 1.5}


@dataclass(frozen=True)
class Stream:
    topic: str
    policy: str
    partitions: int
    records_per_second: int
    record_bytes: int
    keys: int


STREAMS = [
    Stream("events", "delete", 12, 10_000, 1024, 1 << 40),
    Stream("table", "compact", 4, 2000, 500, 50_000),
]


def produce(address: str, stream: Stream) -> None:
    def check(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)

    value = random.randbytes(stream.record_bytes)
    while True:
        producer = Producer({"bootstrap.servers": address, "enable.idempotence": True})
        began, sent = time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < CLIENT_LIFE_SECONDS:
            while sent < elapsed * stream.records_per_second:
                key = str(random.randrange(stream.keys))
                producer.produce(stream.topic, value, key, on_delivery=check)
                sent += 1
            producer.poll(0)
            time.sleep(0.01)
        producer.flush()


def consume(address: str, life_seconds: float, count: "Synchronized[int]") -> None:
    settings = {"bootstrap.servers": address, "group.id": "soak", "auto.offset.reset": "earliest"}
    while True:
        consumer = Consumer({**settings, "heartbeat.interval.ms": 500})
        consumer.subscribe([stream.topic for stream in STREAMS])
        leaves_at = time.monotonic() + life_seconds
        while time.monotonic() < leaves_at:
            messages = consumer.consume(1000, 0.1)
            for error in filter(None, map(Message.error, messages)):
                raise KafkaException(error)
            with count.get_lock():
                count.value += len(messages)
        consumer.close()


@contextmanager
def serving(binary: Path, directory: Path) -> Iterator[tuple[int, str]]:
    """A broker's process id and address."""
    overrides = [f"--override={name}={value}" for name, value in SETTINGS.items()]
    log = directory / "log"
    with log.open("w") as errors:
        broker = subprocess.Popen(
            [binary, "serve", *overrides],
            cwd=directory,
            env={},
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        )
    try:
        for line in broker.stdout or ():
            if line.startswith("kafka"):
                yield broker.pid, line.split("://")[1].strip()
                return
        raise SystemExit(log.read_text())
    finally:
        broker.kill()
        broker.communicate()


def disk_mib(directory: Path) -> float:
    total = 0
    for parent, _, names in os.walk(directory / "data"):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_blocks * 512
    return total / MIB


def probe(directory: Path, latencies_ms: list[float]) -> None:
    """Times small synced writes, to tell a slower machine from a slower broker."""
    file = os.open(directory / "probe", os.O_CREAT | os.O_WRONLY | os.O_DIRECT | os.O_DSYNC)
    block, due = mmap.mmap(-1, 4096), time.monotonic()
    while True:
        time.sleep(max(0.0, due - time.monotonic()))
        os.pwrite(file, block, 0)
        latencies_ms.append(1000 * (time.monotonic() - due))
        due += PROBE_INTERVAL_SECONDS


def measure(binary: Path, pid: int, address: str, options: str) -> dict[str, float]:
    """The rate and p99 of one run of the load, and the broker's highest memory and open files."""
    command = [str(binary), "bench", "--bootstrap-server", address, *f"{LOAD} {options}".split()]
    memory_kib = open_files = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as bench:
        while bench.poll() is None:
            status = Path(f"/proc/{pid}/status").read_text()
            memory_kib = max(memory_kib, int(status.split("VmRSS:")[1].split()[0]))
            open_files = max(open_files, len(list(Path(f"/proc/{pid}/fd").iterdir())))
            time.sleep(0.1)
        output, errors = bench.communicate()
    if bench.returncode:
        raise SystemExit(errors.decode())
    run = json.loads(output)
    return {
        "memory_mib": memory_kib / 1024,
        "open_files": open_files,
        "p99_ms": run["acknowledgement"]["p99_ms"],
        "records_per_second": run["records_per_second"],
    }


def soak(binary: Path, directory: Path, seconds: float) -> list[dict[str, float]]:
    with serving(binary, directory) as (pid, address), ExitStack() as running:
        for stream in STREAMS:
            create = f"topics --create --bootstrap-server {address} --topic {stream.topic}"
            shape = f"--partitions {stream.partitions} --config cleanup.policy={stream.policy}"
            subprocess.check_output([binary, *create.split(), *shape.split()])
        count = multiprocessing.Value("q", 0)
        clients = [multiprocessing.Process(target=produce, args=(address, it)) for it in STREAMS]
        for life in (float("inf"), CLIENT_LIFE_SECONDS):
            clients.append(multiprocessing.Process(target=consume, args=(address, life, count)))
        for client in clients:
            client.start()
            running.callback(client.kill)

        period = seconds / PERIODS
        peak = measure(binary, pid, address, f"--warm-up {period / 4} --duration {period / 4}")
        rate = max(1, round(peak["records_per_second"] / 2))
        print(f"peak: {peak['records_per_second']:.0f} records of 1 KiB a second")

        periods: list[dict[str, float]] = []
        read, stalled_since = 0, time.monotonic()
        probed: list[float] = []
        threading.Thread(target=probe, args=(directory, probed), daemon=True).start()
        print("period", *FLAT, "records_read", "records_per_second", "probe_p99_ms", sep="\t")
        for number in range(1, PERIODS + 1):
            figures = measure(
                binary, pid, address, f"--rate {rate} --warm-up 0 --duration {period}"
            )
            ranked = sorted(probed) or [float("inf")]
            probed.clear()
            probe_ms = ranked[len(ranked) * 99 // 100]
            periods.append(figures | {"disk_mib": disk_mib(directory), "probe_p99_ms": probe_ms})
            shown = (f"{periods[-1][name]:.1f}" for name in FLAT)
            written = round(figures["records_per_second"])
            print(
                number, *shown, count.value - read, written, f"{probe_ms:.1f}", sep="\t", flush=True
            )
            if count.value > read:
                read, stalled_since = count.value, time.monotonic()
            if time.monotonic() - stalled_since > 30 or not all(it.is_alive() for it in clients):
                raise SystemExit("a client failed or stands still")
        return periods


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    built = Path(__file__).parents[1] / "target/release/flushline"
    parser.add_argument("--binary", type=Path, default=built, help="default: the release build")
    parser.add_argument("--dir", type=Path, default=".", help="where to write, about 8 GiB")
    parser.add_argument("--minutes", type=float, default=30, help="default: 30")
    options = parser.parse_args()
    if not (options.binary.is_file() and options.dir.is_dir() and options.minutes > 0):
        parser.error("--binary must be a file, --dir a directory, and --minutes above 0")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    with tempfile.TemporaryDirectory(prefix="flushline-soak-", dir=options.dir) as directory:
        periods = soak(options.binary.resolve(), Path(directory), options.minutes * 60)
    for name in [*FLAT, "probe_p99_ms"]:
        first, last = (
            statistics.median(period[name] for period in third)
            for third in (periods[: PERIODS // 3], periods[-PERIODS // 3 :])
        )
        verdict = "flat" if last <= first * FLAT[name.removeprefix("probe_")] else "GROWING"
        print(f"{name}: {first:.1f} in the first third, {last:.1f} in the last: {verdict}")


if __name__ == "__main__":
    main()
