"""Administers a broker with one stock Python client: stock_admin.py LIBRARY HOST:PORT.

The broker has three records in the topic "filled". Each client deletes two of them, leaves a topic
"made" with five partitions, cleanup.policy=compact and retention.ms=5000, and checks what it is
told on the way. The Rust test checks what the broker then holds.
"""

import asyncio
import sys

import aiokafka
import aiokafka.admin
import aiokafka.admin.config_resource
import confluent_kafka
import confluent_kafka.admin
import kafka
import kafka.admin

COMPACT = {"cleanup.policy": "compact"}
INVALID_CONFIG = 40


def results(futures):
    return [future.result() for future in futures.values()]


async def with_confluent_kafka(address):
    api = confluent_kafka.admin
    admin = api.AdminClient({"bootstrap.servers": address})
    results(admin.create_topics([api.NewTopic("made", 2, 1, config=COMPACT), api.NewTopic("gone")]))
    results(admin.create_partitions([api.NewPartitions("made", 5)]))
    results(admin.delete_topics(["gone"]))
    [cut] = results(admin.delete_records([confluent_kafka.TopicPartition("filled", 0, 2)]))
    assert cut.low_watermark == 2

    def alter(value):
        entry = api.ConfigEntry(
            "retention.ms", value, incremental_operation=api.AlterConfigOpType.SET
        )
        resource = api.ConfigResource("topic", "made", incremental_configs=[entry])
        return admin.incremental_alter_configs([resource])[resource].exception()

    assert alter("soon").args[0].code() == INVALID_CONFIG
    assert alter("5000") is None
    [topic] = results(admin.describe_configs([api.ConfigResource("topic", "made")]))
    assert not topic["retention.ms"].is_default and topic["segment.ms"].is_default
    [broker] = results(admin.describe_configs([api.ConfigResource("broker", "1")]))
    assert broker["num.cores"].value == "2"
    assert admin.describe_cluster().result().controller.id == 1


async def with_kafka_python(address):
    admin = kafka.admin.KafkaAdminClient(bootstrap_servers=address)
    admin.create_topics({"made": {"num_partitions": 2, "configs": COMPACT}, "gone": {}})
    admin.create_partitions({"made": 5})
    admin.delete_topics(["gone"])
    admin.delete_records({kafka.TopicPartition("filled", 0): 2})
    admin.alter_configs([kafka.admin.ConfigResource("topic", "made", {"retention.ms": "5000"})])
    described = admin.describe_configs([kafka.admin.ConfigResource("topic", "made")])
    assert sorted(described["topic"]["made"]) == ["cleanup.policy", "retention.ms"]
    assert admin.describe_cluster()["controller_id"] == 1
    assert "filled" in str(admin.describe_log_dirs())
    admin.close()


async def with_aiokafka(address):
    api, configs = aiokafka.admin, aiokafka.admin.config_resource
    admin = api.AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    await admin.create_topics([api.NewTopic("made", 2, 1), api.NewTopic("gone", 1, 1)])
    await admin.create_partitions({"made": api.NewPartitions(5)})
    await admin.delete_topics(["gone"])
    filled = aiokafka.TopicPartition("filled", 0)
    assert await admin.delete_records({filled: api.RecordsToDelete(2)}) == {filled: 2}
    settings = COMPACT | {"retention.ms": "5000"}
    made = configs.ConfigResource(configs.ConfigResourceType.TOPIC, "made", settings)
    await admin.alter_configs([made])
    [described] = await admin.describe_configs([made])
    assert {entry[0]: entry[1] for entry in described.resources[0][4]} == settings
    assert (await admin.describe_cluster())["controller_id"] == 1
    await admin.close()


LIBRARIES = {
    "confluent-kafka": with_confluent_kafka,
    "kafka-python": with_kafka_python,
    "aiokafka": with_aiokafka,
}

if __name__ == "__main__":
    asyncio.run(LIBRARIES[sys.argv[1]](sys.argv[2]))
