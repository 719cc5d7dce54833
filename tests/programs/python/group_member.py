"""One stock Python consumer of topic t: group_member.py LIBRARY HOST:PORT SETTINGS.

SETTINGS is JSON: "group", "commit" (auto, manual or never), "reset" (auto.offset.reset), and for
confluent-kafka "extra" settings of its own. It prints "holds PARTITION..." when its assignment
changes, "record PARTITION VALUE" before it may commit a record, and "no offset" if it has nowhere
to start. At the end of its input it leaves the group.
"""

import asyncio
import contextlib
import json
import sys
import threading

SESSION_MS, HEARTBEAT_MS, COMMIT_MS, POLL_MS = 4000, 200, 100, 100

leaving = threading.Event()
held = None


def say(*words):
    print(*words, flush=True)


def note_assignment(partitions):
    global held
    if (now := sorted(each.partition for each in partitions)) != held:
        held = now
        say("holds", *now)


def python_settings(address, settings):
    return {
        "bootstrap_servers": address,
        "group_id": settings["group"],
        "auto_offset_reset": settings["reset"],
        "enable_auto_commit": settings["commit"] == "auto",
        "auto_commit_interval_ms": COMMIT_MS,
        "session_timeout_ms": SESSION_MS,
        "heartbeat_interval_ms": HEARTBEAT_MS,
    }


def run_confluent_kafka(address, settings):
    from confluent_kafka import Consumer, KafkaError, KafkaException

    common = {name.replace("_", "."): v for name, v in python_settings(address, settings).items()}
    own = {"auto.offset.reset": settings["reset"].replace("none", "error"), "log_level": 2}
    own |= {"enable.auto.offset.store": False, "reconnect.backoff.max.ms": 500}
    consumer = Consumer(common | own | settings.get("extra", {}))
    consumer.subscribe(["t"])
    while not leaving.is_set():
        messages = consumer.consume(100, POLL_MS / 1000)
        note_assignment(consumer.assignment())
        # A commit fails if the group has moved on. The records are then read again.
        for message in messages:
            if not message.error():
                say("record", message.partition(), message.value().decode())
                with contextlib.suppress(KafkaException):
                    consumer.store_offsets(message)
            elif message.error().code() == KafkaError._AUTO_OFFSET_RESET:
                say("no offset")
        if settings["commit"] == "manual":
            with contextlib.suppress(KafkaException):
                consumer.commit(asynchronous=False)
    consumer.close()


def report(consumer, batches):
    note_assignment(consumer.assignment())
    for records in batches.values():
        for record in records:
            say("record", record.partition, record.value.decode())


def run_kafka_python(address, settings):
    from kafka import KafkaConsumer, errors

    consumer = KafkaConsumer("t", **python_settings(address, settings))
    while not leaving.is_set():
        try:
            # If a join ends between two polls, kafka-python 3.0 may never resume its heartbeats.
            report(consumer, consumer.poll(SESSION_MS * 3 // 2))
        except errors.NoOffsetForPartitionError:
            say("no offset")
            break
        except (errors.KafkaConnectionError, errors.NodeNotReadyError):
            # It sometimes raises these while its broker is down.
            continue
        if settings["commit"] == "manual":
            with contextlib.suppress(errors.KafkaError):
                consumer.commit()
    consumer.close()


async def consume_with_aiokafka(address, settings):
    from aiokafka import AIOKafkaConsumer, errors

    async with AIOKafkaConsumer("t", **python_settings(address, settings)) as consumer:
        while not leaving.is_set():
            try:
                report(consumer, await consumer.getmany(timeout_ms=POLL_MS))
            except errors.NoOffsetForPartitionError:
                say("no offset")
                break
            if settings["commit"] == "manual":
                with contextlib.suppress(errors.KafkaError):
                    await consumer.commit()


LIBRARIES = {
    "confluent-kafka": run_confluent_kafka,
    "kafka-python": run_kafka_python,
    "aiokafka": lambda *arguments: asyncio.run(consume_with_aiokafka(*arguments)),
}

if __name__ == "__main__":
    library, address, settings = sys.argv[1:]
    threading.Thread(target=lambda: (sys.stdin.read(), leaving.set()), daemon=True).start()
    LIBRARIES[library](address, json.loads(settings))
