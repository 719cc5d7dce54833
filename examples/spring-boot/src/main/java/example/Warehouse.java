package example;

import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.stereotype.Component;

/** Ships each order, with three consumers in one group. */
@Component
class Warehouse {
    private final KafkaTemplate<String, String> kafka;

    Warehouse(KafkaTemplate<String, String> kafka) {
        this.kafka = kafka;
    }

    /** Waits for the acknowledgement, because Spring commits the order's offset afterwards. */
    @KafkaListener(topics = Topics.ORDERS, groupId = "warehouse", concurrency = "3")
    void ship(ConsumerRecord<String, String> order) {
        kafka.send(Topics.STATUSES, order.key(), "shipped " + order.value()).join();
    }
}
