import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.LongDeserializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/**
 * A Kafka Streams word count under {@code exactly_once_v2}, with its own input and its own check:
 * {@code ExactlyOnceCount BOOTSTRAP STATE_DIRECTORY}. The topics {@code words} and {@code counts}
 * must exist.
 *
 * <p>The committed counts of each word must be 1, 2, 3 and so on, or the program fails. The line
 * {@code flow} on its input is answered once words that were sent after it have been counted. The
 * line {@code finish} stops the words, and is answered once every count is exact.
 */
public final class ExactlyOnceCount {
    private static final int WORDS = 20;

    private final String bootstrap;
    private final AtomicLong sent = new AtomicLong();
    private final Map<String, Long> counts = new HashMap<>();
    private volatile boolean isFeeding = true;

    private ExactlyOnceCount(String bootstrap) {
        this.bootstrap = bootstrap;
    }

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        new ExactlyOnceCount(arguments[0]).run(arguments[1]);
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    private void run(String stateDirectory) throws Exception {
        var feeder = new Thread(this::feed);
        feeder.start();
        var commands = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        KafkaStreams streams = streams(stateDirectory);
        try (var reader = reader()) {
            streams.start();
            while ("flow".equals(commands.readLine())) {
                long least = sent.get() / WORDS + 5;
                while (counts.size() < WORDS || counts.values().stream().anyMatch(it -> it < least)) {
                    read(reader);
                }
                System.out.println("flowing");
            }

            isFeeding = false;
            feeder.join();
            while (counted() < sent.get()) {
                read(reader);
            }
            streams.close();
            var ends = reader.endOffsets(reader.assignment());
            while (ends.keySet().stream().anyMatch(it -> reader.position(it) < ends.get(it))) {
                read(reader);
            }
            boolean isExact = counts.values().stream().allMatch(it -> it == sent.get() / WORDS);
            System.out.println(isExact ? "exact" : sent + " words were counted as " + counts);
        }
    }

    /** Counts by the value, so that it needs a repartition topic beside the store's changelog. */
    private KafkaStreams streams(String stateDirectory) {
        var builder = new StreamsBuilder();
        builder.stream("words", Consumed.with(Serdes.String(), Serdes.String()))
                .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
                .count()
                .toStream()
                .to("counts", Produced.with(Serdes.String(), Serdes.Long()));
        var settings = new StreamsConfig(Map.of(
                "bootstrap.servers", bootstrap,
                "application.id", "count",
                "processing.guarantee", "exactly_once_v2",
                "replication.factor", 3,
                // Every update is to reach the output.
                "statestore.cache.max.bytes", 0,
                "state.dir", stateDirectory));
        var streams = new KafkaStreams(builder.build(), settings);
        streams.setUncaughtExceptionHandler(error -> {
            fail(error);
            return null;
        });
        return streams;
    }

    /** Sends each word equally often. */
    private void feed() {
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            while (isFeeding || sent.get() % WORDS != 0) {
                long number = sent.getAndIncrement();
                var record = new ProducerRecord<>("words", "key-" + number, "word-" + number % WORDS);
                producer.send(record, (stored, error) -> {
                    if (error != null) {
                        fail(error);
                    }
                });
                Thread.sleep(10);
            }
        } catch (InterruptedException error) {
            fail(error);
        }
    }

    private KafkaConsumer<String, Long> reader() {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", bootstrap,
                "isolation.level", "read_committed",
                "auto.offset.reset", "earliest");
        var reader = new KafkaConsumer<>(settings, new StringDeserializer(), new LongDeserializer());
        List<TopicPartition> partitions = reader.partitionsFor("counts").stream()
                .map(it -> new TopicPartition(it.topic(), it.partition()))
                .toList();
        reader.assign(partitions);
        return reader;
    }

    private void read(KafkaConsumer<String, Long> reader) {
        for (var record : reader.poll(Duration.ofMillis(100))) {
            long due = counts.merge(record.key(), 1L, Long::sum);
            if (record.value() != due) {
                fail(new AssertionError("the count is not " + due + " in " + record));
            }
        }
    }

    private long counted() {
        return counts.values().stream().mapToLong(Long::longValue).sum();
    }
}
