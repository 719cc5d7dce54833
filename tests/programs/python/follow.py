"""Prints each record of topic t, with confluent-kafka: follow.py HOST:PORT,...

At a line of input it starts over, and prints "again".
"""

import select
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

settings = {"group.id": "unused", "enable.auto.commit": False, "auto.offset.reset": "earliest"}
consumer = Consumer(settings | {"bootstrap.servers": sys.argv[1], "log_level": 4})


def start_over():
    partitions = consumer.list_topics("t").topics["t"].partitions
    consumer.assign([TopicPartition("t", index, OFFSET_BEGINNING) for index in partitions])


start_over()
while True:
    if select.select([sys.stdin], [], [], 0)[0]:
        if not sys.stdin.readline():
            break
        start_over()
        print("again", flush=True)
    if (message := consumer.poll(0.1)) is None:
        continue
    if message.error():
        print(message.error(), file=sys.stderr)
    else:
        print(message.partition(), message.offset(), message.value().decode(), flush=True)
consumer.close()
