import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's scripts one after another in one JVM, which saves seconds for each.
 *
 * <p>Each line of input is a {@link Request} as JSON, and is answered with a {@link Result}.
 */
public final class Scripts {
    public record Request(String mainClass, String[] arguments, String input) {}

    /** {@code output} has both standard output and standard error. */
    public record Result(int status, String output) {}

    /** Unwinds a script that exits. */
    private static final class Exited extends Error {
        private static final long serialVersionUID = 1;
    }

    private Scripts() {}

    public static void main(String[] arguments) throws Exception {
        var json = new ObjectMapper();
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        PrintStream results = System.out;
        for (String line; (line = requests.readLine()) != null; ) {
            results.println(json.writeValueAsString(run(json.readValue(line, Request.class))));
        }
    }

    private static Result run(Request request) throws ReflectiveOperationException {
        var output = new ByteArrayOutputStream();
        var capture = new PrintStream(output, true, StandardCharsets.UTF_8);
        System.setOut(capture);
        System.setErr(capture);
        System.setIn(new ByteArrayInputStream(request.input().getBytes(StandardCharsets.UTF_8)));

        // A script that catches the unwinding exits a second time, so only the first exit counts.
        var first = new AtomicReference<Result>();
        Exit.setExitProcedure((status, message) -> {
            first.compareAndSet(null, new Result(status, output.toString(StandardCharsets.UTF_8)));
            throw new Exited();
        });
        var hooks = new ArrayList<Runnable>();
        Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));
        int status = 0;
        try {
            Class.forName(request.mainClass())
                    .getMethod("main", String[].class)
                    .invoke(null, (Object) request.arguments());
        } catch (InvocationTargetException thrown) {
            thrown.getCause().printStackTrace(capture);
            status = 1;
        }
        first.compareAndSet(null, new Result(status, output.toString(StandardCharsets.UTF_8)));
        // The console producer sends its last records in one of these.
        hooks.forEach(Runnable::run);
        return first.get();
    }
}
