# Run it with --security-opt seccomp=packaging/seccomp.json, or with KAFKA_IO_BACKEND=threads:
# Docker's default profile blocks io_uring.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /source/target/release/flushline /usr/local/bin/
RUN useradd --system flushline && install -d -o flushline -m 700 /var/lib/flushline
USER flushline
# A settings file, KAFKA_* variables and --override all win over these.
ENV FLUSHLINE_DEFAULT_LOG_DIRS=/var/lib/flushline \
    FLUSHLINE_DEFAULT_LISTENERS=PLAINTEXT://0.0.0.0:9092 \
    FLUSHLINE_DEFAULT_HTTP_LISTENER=0.0.0.0:8082 \
    FLUSHLINE_DEFAULT_METRICS_LISTENER=0.0.0.0:9644
# For `bench` and `tune`, which write under the working directory.
WORKDIR /var/lib/flushline
VOLUME /var/lib/flushline
EXPOSE 8082 9092 9644
ENTRYPOINT ["flushline"]
CMD ["serve"]
