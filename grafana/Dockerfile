# The broker of compose.yaml. The build's context is the root of the repository.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /source/target/release/flushline /usr/local/bin/
RUN useradd --system flushline && install -d -o flushline -m 700 /var/lib/flushline
USER flushline
ENTRYPOINT ["flushline"]
CMD ["serve"]
