"""Logs a stock client in over TLS, writes one record, and reads the next one in the group `g`.

    stock_login.py LIBRARY HOST:PORT CA_FILE MECHANISM USER PASSWORD TOPIC

The record is the mechanism's name. It fails at the first error that the library reports.
"""

import logging
import os
import sys

import confluent_kafka
import kafka


def fail(error):
    print(error, file=sys.stderr, flush=True)
    os._exit(1)


def with_confluent_kafka(address, trusted, mechanism, user, password, topic):
    settings = {
        "bootstrap.servers": address,
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": trusted,
        "sasl.mechanism": mechanism,
        "sasl.username": user,
        "sasl.password": password,
        "error_cb": fail,
    }
    producer = confluent_kafka.Producer(settings | {"enable.idempotence": True})
    producer.produce(topic, mechanism, on_delivery=lambda error, _: error and fail(error))
    producer.flush()
    group = {"group.id": "g", "auto.offset.reset": "earliest"}
    consumer = confluent_kafka.Consumer(settings | group)
    consumer.subscribe([topic])
    value = consumer.poll().value()
    consumer.close()
    return value


class Refusals(logging.Handler):
    """kafka-python only logs these, and tries again."""

    def emit(self, record):
        message = self.format(record)
        if "certificate verify failed" in message or "password is wrong" in message:
            fail(message)


def with_kafka_python(address, trusted, mechanism, user, password, topic):
    logging.getLogger("kafka").addHandler(Refusals())
    settings = {
        "bootstrap_servers": address,
        "security_protocol": "SASL_SSL",
        "ssl_cafile": trusted,
        "sasl_mechanism": mechanism,
        "sasl_plain_username": user,
        "sasl_plain_password": password,
    }
    kafka.KafkaProducer(**settings).send(topic, mechanism.encode()).get()
    consumer = kafka.KafkaConsumer(topic, group_id="g", auto_offset_reset="earliest", **settings)
    value = next(consumer).value
    consumer.close()
    return value


if __name__ == "__main__":
    library = {"confluent-kafka": with_confluent_kafka, "kafka-python": with_kafka_python}
    print(library[sys.argv[1]](*sys.argv[2:]).decode())
