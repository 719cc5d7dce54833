package example;

import org.apache.kafka.clients.admin.NewTopic;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.config.TopicBuilder;

/** The topics that Spring creates at the start, unless they exist. */
@Configuration
class Topics {
    static final String ORDERS = "orders";

    /** Keyed by the order. Compaction keeps the latest status of each. */
    static final String STATUSES = "order-statuses";

    @Bean
    NewTopic orders() {
        return TopicBuilder.name(ORDERS).partitions(6).replicas(3).build();
    }

    @Bean
    NewTopic statuses() {
        return TopicBuilder.name(STATUSES).partitions(3).replicas(3).compact().build();
    }
}
