"""Exactly once: write the result and commit the offset in one transaction.

A job that is killed in between leaves a result that does not count. Its successor aborts that,
and does the work again.
"""

import multiprocessing

import common
from confluent_kafka import Consumer, Producer


def bill(address: str, die_at: str | None) -> None:
    producer = Producer({"bootstrap.servers": address, "transactional.id": "bills", "log_level": 3})
    # Fences every earlier producer with this id, and aborts what it has left open.
    producer.init_transactions()
    settings = {**common.consumer_settings(address), "isolation.level": "read_committed"}
    consumer = Consumer(settings)
    consumer.subscribe(["orders"])
    order = None
    while order != "5":
        message = consumer.poll(1)
        if message is None or message.error():
            continue
        order = (message.value() or b"").decode()
        producer.begin_transaction()
        producer.produce("invoices", order)
        producer.flush()
        print(f"  wrote an invoice for order {order}", flush=True)
        producer.send_offsets_to_transaction(
            consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
        )
        if order == die_at:
            common.die()
        # Any error ends this job, which is always safe: the next one starts at the last commit.
        producer.commit_transaction()
    consumer.close()


def run_job(broker: common.Broker, die_at: str | None) -> None:
    job = multiprocessing.Process(target=bill, args=(broker.address, die_at))
    job.start()
    job.join()


if __name__ == "__main__":
    with common.broker() as broker:
        broker.write("orders", ["1", "2", "3", "4", "5"])
        broker.create("invoices")
        run_job(broker, die_at="3")
        broker.crash_and_restart()
        assert broker.read("invoices", "read_committed") == ["1", "2"]
        run_job(broker, die_at=None)
        assert broker.read("invoices", "read_uncommitted") == ["1", "2", "3", "3", "4", "5"]
        assert broker.read("invoices", "read_committed") == ["1", "2", "3", "4", "5"]
    print("Exactly once: order 3 was processed twice, and only one of its invoices counts.")
