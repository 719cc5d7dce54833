"""At least once: process, then commit.

A consumer that is killed in between leaves that record to be processed again. A killed broker
changes nothing, as it syncs a commit before it answers.
"""

from pathlib import Path

import common
from confluent_kafka import Consumer


def consume(address: str, output: Path, die_at: str | None) -> None:
    consumer = Consumer(common.consumer_settings(address))
    consumer.subscribe(["orders"])
    order = None
    while order != "5":
        message = consumer.poll(1)
        if message is None or message.error():
            continue
        order = (message.value() or b"").decode()
        common.process(order, output)
        if order == die_at:
            common.die()
        consumer.commit(message=message, asynchronous=False)
    consumer.close()


if __name__ == "__main__":
    processed = common.process_five_orders(consume)
    assert processed == ["1", "2", "3", "3", "4", "5"], processed
    print("At least once: order 3 was processed twice, and none was lost.")
