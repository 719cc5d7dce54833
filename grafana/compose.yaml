# A broker, Prometheus and Grafana, reachable from this machine only.
#
# The three share one network namespace, so the same configuration files serve with and without
# containers. Prometheus owns it, so that the broker may be stopped and started.
name: flushline

services:
  prometheus:
    image: prom/prometheus:v2.53.4
    ports:
      - 127.0.0.1:3000:3000 # Grafana
      - 127.0.0.1:8082:8082 # HTTP ingest
      - 127.0.0.1:9090:9090 # Prometheus
      - 127.0.0.1:9092:9092 # Kafka clients
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  flushline:
    build: ..
    network_mode: service:prometheus
    # Docker's default profile blocks io_uring.
    security_opt:
      - seccomp=../packaging/seccomp.json
    stop_grace_period: 1m
    environment:
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:9092
    volumes:
      - flushline:/var/lib/flushline

  grafana:
    image: grafana/grafana:11.6.0
    network_mode: service:prometheus
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/flushline/overview.json
    volumes:
      - ./provisioning:/etc/grafana/provisioning:ro
      - ./dashboards:/etc/grafana/dashboards/flushline:ro

volumes:
  flushline:
  prometheus:
