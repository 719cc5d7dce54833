package example;

import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.boot.CommandLineRunner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.core.KafkaTemplate;

/** Places orders, waits until the warehouse has shipped each, and exits. */
@SpringBootApplication
public class Shop implements CommandLineRunner {
    private static final int ORDERS = 100;

    private final KafkaTemplate<String, String> kafka;

    /** The status of each order of this run, once it has one. */
    private final Map<String, CompletableFuture<String>> statuses = new ConcurrentHashMap<>();

    Shop(KafkaTemplate<String, String> kafka) {
        this.kafka = kafka;
    }

    public static void main(String[] arguments) {
        System.exit(SpringApplication.exit(SpringApplication.run(Shop.class, arguments)));
    }

    @Override
    public void run(String... arguments) throws Exception {
        String run = UUID.randomUUID().toString();
        var acknowledgements = new CompletableFuture<?>[ORDERS];
        for (int number = 0; number < ORDERS; number++) {
            statuses.put(run + number, new CompletableFuture<>());
            acknowledgements[number] = kafka.send(Topics.ORDERS, run + number, "item " + number);
        }
        CompletableFuture.allOf(acknowledgements).join();
        System.out.println(ORDERS + " orders placed");

        for (int number = 0; number < ORDERS; number++) {
            String status = statuses.get(run + number).get(100, TimeUnit.SECONDS);
            if (!status.equals("shipped item " + number)) {
                throw new IllegalStateException("order " + number + " has the status " + status);
            }
        }
        System.out.println(ORDERS + " orders shipped");
    }

    @KafkaListener(topics = Topics.STATUSES, groupId = "shop")
    void track(ConsumerRecord<String, String> status) {
        CompletableFuture<String> awaited = statuses.get(status.key());
        if (awaited != null) {
            awaited.complete(status.value());
        }
    }
}
