import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A connector that sends the lines of {@code file} to {@code topic}, from its stored offset on. */
public final class LineSource extends SourceConnector {
    private Map<String, String> settings;

    @Override
    public String version() {
        return "1";
    }

    @Override
    public ConfigDef config() {
        return new ConfigDef();
    }

    @Override
    public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> settings) {
        return ExactlyOnceSupport.SUPPORTED;
    }

    @Override
    public void start(Map<String, String> settings) {
        this.settings = settings;
    }

    @Override
    public Class<? extends Task> taskClass() {
        return Reader.class;
    }

    @Override
    public List<Map<String, String>> taskConfigs(int tasksMax) {
        return List.of(settings);
    }

    @Override
    public void stop() {}

    public static final class Reader extends SourceTask {
        private Map<String, String> settings;
        private Map<String, String> partition;
        private int next;

        @Override
        public String version() {
            return "1";
        }

        @Override
        public void start(Map<String, String> settings) {
            this.settings = settings;
            partition = Map.of("file", settings.get("file"));
            Map<String, Object> stored = context.offsetStorageReader().offset(partition);
            next = stored == null ? 0 : ((Number) stored.get("next")).intValue();
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(50);
            var records = new ArrayList<SourceRecord>();
            try {
                List<String> lines = Files.readAllLines(Path.of(settings.get("file")));
                for (String line : lines.subList(next, Math.min(lines.size(), next + 100))) {
                    var offset = Map.of("next", ++next);
                    String topic = settings.get("topic");
                    records.add(new SourceRecord(
                            partition, offset, topic, Schema.STRING_SCHEMA, line, Schema.STRING_SCHEMA, line));
                }
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            return records;
        }

        @Override
        public void stop() {}
    }
}
