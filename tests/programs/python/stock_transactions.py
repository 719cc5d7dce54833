"""Transactions through one stock library: stock_transactions.py LIBRARY ADDRESS.

The topics `t` and `source` have to exist, with no records.
"""

import asyncio
import os
import sys
import time

import aiokafka
import confluent_kafka
import kafka

LIBRARY, ADDRESS = sys.argv[1:]


class Confluent:
    def __init__(self, name, timeout_ms):
        settings = {"transactional.id": name, "transaction.timeout.ms": timeout_ms}
        self.producer = confluent_kafka.Producer({"bootstrap.servers": ADDRESS, **settings})
        self.producer.init_transactions()
        self.begin = self.producer.begin_transaction
        self.commit = self.producer.commit_transaction
        self.abort = self.producer.abort_transaction

    def write(self, value):
        self.producer.produce("t", value, partition=0)
        self.producer.flush()

    def write_offset(self, offset):
        consumer = confluent_kafka.Consumer({"bootstrap.servers": ADDRESS, "group.id": "g"})
        offsets = [confluent_kafka.TopicPartition("source", 0, offset)]
        self.producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())

    @staticmethod
    def read(isolation, last):
        settings = {"bootstrap.servers": ADDRESS, "group.id": "r", "isolation.level": isolation}
        consumer = confluent_kafka.Consumer({**settings, "enable.auto.commit": False})
        consumer.assign([confluent_kafka.TopicPartition("t", 0, 0)])
        values = []
        while last not in values:
            values.append(consumer.poll().value().decode())
        values += [message.value().decode() for message in consumer.consume(10, 0.2)]
        consumer.close()
        return values


class KafkaPython:
    def __init__(self, name, timeout_ms):
        self.producer = kafka.KafkaProducer(
            bootstrap_servers=ADDRESS, transactional_id=name, transaction_timeout_ms=timeout_ms
        )
        self.producer.init_transactions()
        self.begin = self.producer.begin_transaction
        self.commit = self.producer.commit_transaction
        self.abort = self.producer.abort_transaction

    def write(self, value):
        self.producer.send("t", value.encode(), partition=0).get()

    def write_offset(self, offset):
        offsets = {kafka.TopicPartition("source", 0): kafka.OffsetAndMetadata(offset, "", -1)}
        self.producer.send_offsets_to_transaction(offsets, "g")

    @staticmethod
    def read(isolation, last):
        consumer = kafka.KafkaConsumer(
            bootstrap_servers=ADDRESS, isolation_level=isolation, auto_offset_reset="earliest"
        )
        consumer.assign([kafka.TopicPartition("t", 0)])
        values = []
        while last not in values:
            values += [it.value.decode() for part in consumer.poll(200).values() for it in part]
        consumer.close()
        return values


class Aiokafka:
    run = asyncio.new_event_loop().run_until_complete

    def __init__(self, name, timeout_ms):
        async def start():
            self.producer = aiokafka.AIOKafkaProducer(
                bootstrap_servers=ADDRESS, transactional_id=name, transaction_timeout_ms=timeout_ms
            )
            await self.producer.start()

        self.run(start())
        self.begin = lambda: self.run(self.producer.begin_transaction())
        self.commit = lambda: self.run(self.producer.commit_transaction())
        self.abort = lambda: self.run(self.producer.abort_transaction())

    def write(self, value):
        self.run(self.producer.send_and_wait("t", value.encode(), partition=0))

    def write_offset(self, offset):
        offsets = {aiokafka.TopicPartition("source", 0): offset}
        self.run(self.producer.send_offsets_to_transaction(offsets, "g"))

    @classmethod
    def read(cls, isolation, last):
        async def read():
            settings = {"isolation_level": isolation, "auto_offset_reset": "earliest"}
            async with aiokafka.AIOKafkaConsumer("t", bootstrap_servers=ADDRESS, **settings) as it:
                values = []
                while last not in values:
                    parts = (await it.getmany(timeout_ms=200)).values()
                    values += [record.value.decode() for part in parts for record in part]
                return values

        return cls.run(read())


def group_offset():
    consumer = confluent_kafka.Consumer({"bootstrap.servers": ADDRESS, "group.id": "g"})
    [found] = consumer.committed([confluent_kafka.TopicPartition("source", 0)])
    consumer.close()
    return found.offset


def assert_fenced(*steps):
    try:
        for step in steps:
            step()
    except Exception as error:
        said = f"{error!r} {error.__cause__!r}".lower()
        assert "fenced" in said or "epoch" in said, said
    else:
        raise AssertionError("a fenced producer went on")


def begun(library, name, value, timeout_ms=600_000):
    producer = library(name, timeout_ms)
    producer.begin()
    producer.write(value)
    return producer


def main(library):
    producer = begun(library, "p", "committed")
    producer.write_offset(1)
    producer.commit()
    producer.begin()
    producer.write("aborted")
    producer.write_offset(2)
    producer.abort()
    assert group_offset() == 1
    writer, committer = begun(library, "writer", "open"), begun(library, "committer", "open")
    producer.begin()
    producer.write("behind")
    producer.commit()
    assert library.read("read_committed", "committed") == ["committed"]
    everything = ["committed", "aborted", "open", "open", "behind"]
    assert library.read("read_uncommitted", "behind") == everything

    heirs = [begun(library, name, "heir") for name in ("writer", "committer")]
    assert_fenced(lambda: writer.write("zombie"), writer.commit)
    assert_fenced(committer.commit)
    for heir in heirs:
        heir.commit()

    slow = begun(library, "slow", "timed out", timeout_ms=5000)
    began = time.monotonic()
    begun(library, "p", "last").commit()
    shown = library.read("read_committed", "last")
    assert shown == ["committed", "behind", "heir", "heir", "last"], shown
    print(f"{LIBRARY}: the reader was free after {time.monotonic() - began:.1f} s", flush=True)
    assert_fenced(slow.commit)
    assert "zombie" not in library.read("read_uncommitted", "last")


main({"confluent-kafka": Confluent, "kafka-python": KafkaPython, "aiokafka": Aiokafka}[LIBRARY])
# Each library would complain at length about the producers that were left open on purpose.
os._exit(0)
