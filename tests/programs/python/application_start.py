"""Starts as a Spring Boot application does: application_start.py SERVERS NAME.

It describes its topics, creates those that are missing, sends ten records to each with acks=all,
and listens in group NAME until it has heard them all. It prints the topics that it created.
"""

import sys

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicCollection
from confluent_kafka.admin import AdminClient, NewTopic

TOPICS = {"durable-topic": {}, "compacted-topic": {"cleanup.policy": "compact"}}


def succeeds(future, tolerated):
    try:
        future.result()
    except KafkaException as error:
        assert error.args[0].code() == tolerated, error
        return False
    return True


def declare(common):
    admin = AdminClient(common)
    described = admin.describe_topics(TopicCollection(list(TOPICS)))
    unknown = KafkaError.UNKNOWN_TOPIC_OR_PART
    missing = [name for name, future in described.items() if not succeeds(future, unknown)]
    if missing:
        created = admin.create_topics([NewTopic(it, 3, 3, config=TOPICS[it]) for it in missing])
        exists = KafkaError.TOPIC_ALREADY_EXISTS
        print(*(name for name, future in created.items() if succeeds(future, exists)))


def send(common, records):
    producer, errors = Producer(common | {"acks": "all", "enable.idempotence": True}), []
    for topic, key in records:
        producer.produce(topic, "value", key, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    assert errors == [None] * len(records), errors


def listen(common, name, records):
    own = {"group.id": name, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer(common | own)
    consumer.subscribe(list(TOPICS))
    while records:
        message = consumer.poll()
        assert not message.error(), message.error()
        records.discard((message.topic(), message.key().decode()))
        consumer.commit(message, asynchronous=False)
    consumer.close()


if __name__ == "__main__":
    servers, name = sys.argv[1:]
    common = {"bootstrap.servers": servers}
    records = {(topic, f"{name}-{number}") for topic in TOPICS for number in range(10)}
    declare(common)
    send(common, records)
    listen(common, name, records)
