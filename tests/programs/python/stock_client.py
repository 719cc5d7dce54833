"""Drives one stock Python client for the Rust tests: stock_client.py LIBRARY HOST:PORT.

Each line of input is a job in JSON, and gets one line of JSON in answer. All use partition 0.

    {"topic", "codec", "idempotent", "records": [...]}   writes them; answers with their offsets
    {"topic", "count"}                                   answers with the first `count` records

A record is {"key", "payload", "headers": [name, value, ...]}, as kcat prints it. A producer lives
as long as the process, and has its library's default settings unless the job says otherwise.
"""

import asyncio
import json
import sys

import aiokafka
import confluent_kafka
import kafka


def encoded(text):
    return None if text is None else text.encode()


def decoded(data):
    return None if data is None else data.decode()


def fields(record):
    names, values = record["headers"][::2], record["headers"][1::2]
    headers = list(zip(names, map(encoded, values), strict=True))
    return {"key": encoded(record["key"]), "value": encoded(record["payload"]), "headers": headers}


def described(key, value, headers):
    flat = [part for name, data in headers for part in (name, decoded(data))]
    return {"key": decoded(key), "payload": decoded(value), "headers": flat}


def python_settings(address, codec, idempotent):
    settings = {
        "bootstrap_servers": address,
        "compression_type": None if codec == "none" else codec,
    }
    return settings | ({"enable_idempotence": True} if idempotent else {})


class ConfluentKafka:
    async def producer(self, address, codec, idempotent):
        settings = {"bootstrap.servers": address, "compression.type": codec}
        return confluent_kafka.Producer(settings | {"enable.idempotence": idempotent})

    async def write(self, producer, topic, records):
        reports = []
        for record in records:
            producer.produce(topic, partition=0, on_delivery=lambda *r: reports.append(r), **record)
        producer.flush()
        return [str(error) if error else message.offset() for error, message in reports]

    async def read(self, address, topic, count):
        # It insists on a group id, though it joins no group for an assigned partition.
        settings = {"bootstrap.servers": address, "group.id": "g", "enable.auto.commit": False}
        consumer = confluent_kafka.Consumer(settings)
        consumer.assign(
            [confluent_kafka.TopicPartition(topic, 0, confluent_kafka.OFFSET_BEGINNING)]
        )
        messages = [consumer.poll() for _ in range(count)]
        consumer.close()
        assert not any(message.error() for message in messages)
        return [described(m.key(), m.value(), m.headers() or []) for m in messages]


class KafkaPython:
    async def producer(self, *settings):
        return kafka.KafkaProducer(**python_settings(*settings))

    async def write(self, producer, topic, records):
        sent = [producer.send(topic, partition=0, **record) for record in records]
        return [future.get().offset for future in sent]

    async def read(self, address, topic, count):
        consumer = kafka.KafkaConsumer(bootstrap_servers=address)
        consumer.assign([kafka.TopicPartition(topic, 0)])
        consumer.seek_to_beginning()
        messages = [next(consumer) for _ in range(count)]
        consumer.close()
        return [described(m.key, m.value, m.headers) for m in messages]


class Aiokafka:
    async def producer(self, *settings):
        producer = aiokafka.AIOKafkaProducer(**python_settings(*settings))
        await producer.start()
        return producer

    async def write(self, producer, topic, records):
        sent = [await producer.send(topic, partition=0, **record) for record in records]
        return [(await future).offset for future in sent]

    async def read(self, address, topic, count):
        async with aiokafka.AIOKafkaConsumer(bootstrap_servers=address) as consumer:
            consumer.assign([aiokafka.TopicPartition(topic, 0)])
            await consumer.seek_to_beginning()
            messages = [await consumer.getone() for _ in range(count)]
        return [described(m.key, m.value, m.headers) for m in messages]


LIBRARIES = {"confluent-kafka": ConfluentKafka, "kafka-python": KafkaPython, "aiokafka": Aiokafka}


async def main(name, address):
    library, producers = LIBRARIES[name](), {}
    while line := await asyncio.to_thread(sys.stdin.readline):
        job = json.loads(line)
        if "count" in job:
            answer = await library.read(address, job["topic"], job["count"])
        else:
            settings = (job["codec"], job["idempotent"])
            if settings not in producers:
                producers[settings] = await library.producer(address, *settings)
            records = [fields(record) for record in job["records"]]
            answer = await library.write(producers[settings], job["topic"], records)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
