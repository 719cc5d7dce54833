"""A consume-transform-produce job on confluent-kafka, and a reader of what it commits.

transactional_job.py feed BOOTSTRAP              counts into `input`, up to each line that it reads
transactional_job.py work BOOTSTRAP NAME SEED    copies `input` to `strict` and `windowed`
transactional_job.py read BOOTSTRAP ISOLATION    prints each value of those two, and `end` once

A worker that has been replaced or cannot go on exits with FENCED. Any other exit is a failure.
"""

import itertools
import os
import random
import sys
import threading

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)

FENCED = 3
OUTPUTS = [(topic, partition) for topic in ("strict", "windowed") for partition in range(3)]
COMMON = {"reconnect.backoff.max.ms": 500, "socket.timeout.ms": 5000, "log_level": 0}


def patiently(call, *arguments):
    while True:
        try:
            return call(*arguments)
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise


def feed(bootstrap):
    settings = {"enable.idempotence": True, "message.timeout.ms": 0}
    producer, fed = Producer({**COMMON, **settings, "bootstrap.servers": bootstrap}), 0
    for end in map(int, sys.stdin):
        for number in range(fed, end):
            producer.produce("input", str(number), key=str(number))
        producer.poll(0)
        fed = end


def give_up(why):
    print(f"the worker starts again: {why}", file=sys.stderr)
    os._exit(FENCED)


def send_offsets(producer, offsets, membership):
    # librdkafka waits for ever, past any timeout, for a coordinator whose handle it has dropped.
    watchdog = threading.Timer(10, give_up, ["its offsets are not taken"])
    watchdog.start()
    try:
        patiently(producer.send_offsets_to_transaction, offsets, membership)
    finally:
        watchdog.cancel()


def transact(producer, consumer, messages, gives_up):
    """Returns whether it has committed."""
    ends = {it.partition(): it.offset() + 1 for it in messages}
    offsets = [TopicPartition("input", partition, end) for partition, end in ends.items()]
    membership = consumer.consumer_group_metadata()
    producer.begin_transaction()
    try:
        for message in messages:
            number = int(message.value())
            topic, partition = OUTPUTS[number % 7 % len(OUTPUTS)]
            producer.produce(topic, "aborted" if gives_up else str(number), partition=partition)
        send_offsets(producer, offsets, membership)
        if not gives_up:
            patiently(producer.commit_transaction)
            return True
        producer.flush()
    except KafkaException as failure:
        error = failure.args[0]
        # In a transaction that has failed, produce() says only that the state is wrong.
        if not error.txn_requires_abort() and error.code() != KafkaError._STATE:
            raise
        print(f"aborting: {error}", file=sys.stderr)
    try:
        patiently(producer.abort_transaction)
    except KafkaException as failure:
        # librdkafka also aborts a transaction that no coordinator has begun, which Kafka refuses.
        if failure.args[0].code() == KafkaError.INVALID_TXN_STATE and not gives_up:
            give_up("there was nothing to abort")
        raise
    return False


def work(bootstrap, name, seed):
    dice, turns = random.Random(seed), itertools.count()
    common = {**COMMON, "bootstrap.servers": bootstrap}
    producer = Producer({**common, "transactional.id": name, "transaction.timeout.ms": 20_000})
    patiently(producer.init_transactions)
    consumer = Consumer(
        {
            **common,
            "group.id": "job",
            "group.instance.id": name,
            "heartbeat.interval.ms": 500,
            "fetch.wait.max.ms": 100,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "isolation.level": "read_committed",
        }
    )
    messages = []
    consumer.subscribe(["input"], on_revoke=lambda *_: messages.clear())
    while True:
        wanted = dice.randint(1, 150)
        while len(messages) < wanted and (message := consumer.poll(0.05)) is not None:
            if not message.error():
                messages.append(message)
            elif message.error().fatal() or message.error().code() == KafkaError._FATAL:
                raise KafkaException(message.error())
        if messages and not transact(producer, consumer, messages, next(turns) % 10 == 3):
            for partition, first in {it.partition(): it.offset() for it in messages[::-1]}.items():
                consumer.seek(TopicPartition("input", partition, first))
        messages.clear()


def read(bootstrap, isolation):
    settings = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    settings |= {"isolation.level": isolation, "auto.offset.reset": "error"}
    consumer = Consumer({**COMMON, **settings, "bootstrap.servers": bootstrap})
    consumer.assign([TopicPartition(*output, OFFSET_BEGINNING) for output in OUTPUTS])
    unfinished = set(OUTPUTS)
    while True:
        message = consumer.poll()
        output, error = (message.topic(), message.partition()), message.error()
        if not error:
            print(message.value().decode(), flush=True)
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise KafkaException(error)
        elif error.code() == KafkaError._PARTITION_EOF and output in unfinished:
            unfinished.remove(output)
            if not unfinished:
                print("end", flush=True)


if __name__ == "__main__":
    try:
        {"feed": feed, "work": work, "read": read}[sys.argv[1]](*sys.argv[2:])
    except (KafkaException, SystemError) as failure:
        # A fatal error that arrives inside another call comes wrapped.
        if "fenced" not in f"{failure} {failure.__cause__}".lower():
            raise
        os._exit(FENCED)
