import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Prints each record of topic t: {@code Follow HOST:PORT,...}
 *
 * <p>At a line of input it starts over, and prints "again".
 */
public final class Follow {
    private Follow() {}

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Map<String, Object> settings =
                Map.of("bootstrap.servers", arguments[0], "auto.offset.reset", "earliest");
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            var partitions = consumer.partitionsFor("t").stream()
                    .map(info -> new TopicPartition("t", info.partition()))
                    .toList();
            consumer.assign(partitions);
            while (true) {
                if (input.ready()) {
                    input.readLine();
                    consumer.seekToBeginning(partitions);
                    System.out.println("again");
                }
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println(record.partition() + " " + record.offset() + " " + record.value());
                }
            }
        }
    }
}
