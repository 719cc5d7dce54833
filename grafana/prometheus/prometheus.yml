global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts know a broker by this job's name.
  - job_name: flushline
    static_configs:
      - targets: ["127.0.0.1:9644"]
