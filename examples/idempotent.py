"""Idempotent delivery: a producer may send again without storing twice.

The broker stores a record and is killed, and the producer never hears of it. So the producer sends
the record again, and only an idempotent one's copy is recognized.
"""

import signal
import time

import common
from confluent_kafka import KafkaError, Producer


def send_two_orders(broker: common.Broker, idempotent: bool) -> list[str]:
    topic = "idempotent" if idempotent else "plain"
    errors: list[KafkaError] = []
    producer = Producer(
        {
            "bootstrap.servers": broker.address,
            "enable.idempotence": idempotent,
            # Give up on an answer soon, and leave time for the crash before the next try.
            "socket.timeout.ms": 1000,
            "retry.backoff.ms": 2000,
            "retry.backoff.max.ms": 2000,
            "error_cb": errors.append,
            "log_level": 0,
        }
    )
    producer.list_topics(topic)
    producer.produce(topic, "1")
    producer.flush()

    print(f"{topic} producer:\n  the broker stalls, and the producer stops waiting for order 2")
    broker.process.send_signal(signal.SIGSTOP)
    errors.clear()
    producer.produce(topic, "2")
    while not errors:
        producer.poll(0.1)
    broker.process.send_signal(signal.SIGCONT)
    while "2" not in broker.read(topic):
        time.sleep(0.05)
    print("  the broker stores it after all")
    broker.crash_and_restart()

    producer.flush()
    stored = broker.read(topic)
    print("  the producer has sent it again; the topic holds", *stored)
    return stored


if __name__ == "__main__":
    with common.broker() as broker:
        assert send_two_orders(broker, idempotent=False).count("2") > 1
        assert send_two_orders(broker, idempotent=True) == ["1", "2"]
    print("Idempotent: order 2 was sent twice and stored once.")
