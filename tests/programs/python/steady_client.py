"""Steady traffic on topic t from confluent-kafka: steady_client.py ROLE NAME SERVERS SETTINGS.

SETTINGS is JSON for the library. It runs until the end of its input, and then finishes what it has
begun. A producer's records for each partition are NAME:0, NAME:1 and so on, with padding after a
space. Each line of output is one of:

    acked PARTITION OFFSET RECORD SENT_MS
    read PARTITION OFFSET RECORD
    committed PARTITION OFFSET
    failed CAUSE
"""

import json
import random
import sys
import threading

from confluent_kafka import Consumer, KafkaError, Producer

IN_FLIGHT_MAX = 100  # for each partition
PAUSE_SECONDS = 0.03
LARGE_BYTES = 300_000  # enough to go past the journal

leaving = threading.Event()


def say(*words):
    print(*words, flush=True)


def tag(message):
    return message.value().split(b" ")[0].decode()


def note_error(error):
    if error.fatal():
        say("failed", error)


def produce(name, settings):
    producer = Producer(settings | {"enable.idempotence": True})
    count = len(producer.list_topics("t").topics["t"].partitions)
    sent, answered, rng = [0] * count, [0] * count, random.Random(name)

    def report(error, message):
        answered[message.partition()] += 1
        if error:
            say("failed", tag(message), error)
        else:
            _, sent_ms = message.timestamp()
            say("acked", message.partition(), message.offset(), tag(message), sent_ms)

    while not leaving.wait(PAUSE_SECONDS):
        for partition in range(count):
            if sent[partition] - answered[partition] < IN_FLIGHT_MAX:
                padding = "x" * (LARGE_BYTES if rng.random() < 0.002 else rng.randrange(200))
                value = f"{name}:{sent[partition]} {padding}"
                producer.produce("t", value, partition=partition, on_delivery=report)
                sent[partition] += 1
        producer.poll(0)
    producer.flush()


def consume(name, settings):
    def report(error, partitions):
        for each in partitions:
            if not error and not each.error and each.offset >= 0:
                say("committed", each.partition, each.offset)

    # A lost offset or a log that has shrunk is an error, and never a silent jump.
    own = {"group.id": "g", "client.id": name, "auto.offset.reset": "error", "on_commit": report}
    consumer = Consumer(settings | own | {"auto.commit.interval.ms": 200})
    consumer.subscribe(["t"])
    while not leaving.is_set():
        if (message := consumer.poll(0.1)) is None:
            continue
        if not (error := message.error()):
            say("read", message.partition(), message.offset(), tag(message))
        elif error.fatal() or error.code() in LOSSES:
            say("failed", error)
    consumer.close()


LOSSES = (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION, KafkaError._BAD_MSG)

if __name__ == "__main__":
    role, name, servers, given = sys.argv[1:]
    threading.Thread(target=lambda: (sys.stdin.read(), leaving.set()), daemon=True).start()
    common = {"bootstrap.servers": servers, "error_cb": note_error, "log_level": 2}
    {"produce": produce, "consume": consume}[role](name, common | json.loads(given))
