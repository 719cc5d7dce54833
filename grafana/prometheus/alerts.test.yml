# Each case has series that must raise the alert, and series that must not.
rule_files:
  - alerts.yml
evaluation_interval: 15s

tests:
  - name: a broker that is gone or stuck in its start is down, and one that restarts is not
    interval: 15s
    input_series:
      - {series: 'up{job="flushline", instance="gone"}', values: 1x3 0x20}
      - {series: 'up{job="flushline", instance="restarted"}', values: 1x5 0x1 1x20}
      - {series: 'up{job="flushline", instance="starting"}', values: 1x24}
      - {series: 'flushline_serving{job="flushline", instance="starting"}', values: 1x3 0x20}
      - {series: 'up{job="node", instance="stranger"}', values: 0x24}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineBrokerDown"})
        eval_time: 1m45s
        exp_samples: []
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineBrokerDown"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="gone"}', value: 1}
          - {labels: '{instance="starting"}', value: 1}

  - name: lasting produce errors count, and one burst does not
    interval: 15s
    input_series:
      - {series: 'flushline_produce_errors_total{instance="failing"}', values: 0+1x40}
      - {series: 'flushline_produce_errors_total{instance="burst"}', values: 0x12 500x28}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineProduceErrors"})
        eval_time: 7m
        exp_samples:
          - {labels: '{instance="failing"}', value: 1}

  - name: a window that stays nearly full counts, and one peak does not
    interval: 15s
    input_series:
      - {series: 'flushline_topic_flush_window_used_ratio{topic="tight"}', values: 0.85x48}
      - {series: 'flushline_topic_flush_window_used_ratio{topic="roomy"}', values: 0.7x48}
      - {series: 'flushline_topic_flush_window_used_ratio{topic="peak"}', values: 0.3x20 5 0.3x27}
    promql_expr_test:
      - expr: count by (topic) (ALERTS{alertstate="firing", alertname="FlushlineWindowNearBound"})
        eval_time: 10m
        exp_samples:
          - {labels: '{topic="tight"}', value: 1}

  - name: syncs are slow when more than one in 100 are
    interval: 15s
    input_series:
      - {series: 'flushline_sync_duration_seconds_bucket{le="0.1", instance="slow"}', values: 0+980x60}
      - {series: 'flushline_sync_duration_seconds_bucket{le="0.25", instance="slow"}', values: 0+1000x60}
      - {series: 'flushline_sync_duration_seconds_bucket{le="+Inf", instance="slow"}', values: 0+1000x60}
      - {series: 'flushline_sync_duration_seconds_bucket{le="0.1", instance="fast"}', values: 0+995x60}
      - {series: 'flushline_sync_duration_seconds_bucket{le="0.25", instance="fast"}', values: 0+1000x60}
      - {series: 'flushline_sync_duration_seconds_bucket{le="+Inf", instance="fast"}', values: 0+1000x60}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineSlowSyncs"})
        eval_time: 12m
        exp_samples:
          - {labels: '{instance="slow"}', value: 1}

  - name: a disk is stalled only while records wait for it
    interval: 15s
    input_series:
      - {series: 'flushline_waiting_records{instance="stalled"}', values: 5x20}
      - {series: 'flushline_sync_duration_seconds_count{instance="stalled"}', values: 9x20}
      - {series: 'flushline_waiting_records{instance="busy"}', values: 5x20}
      - {series: 'flushline_sync_duration_seconds_count{instance="busy"}', values: 0+99x20}
      - {series: 'flushline_waiting_records{instance="deserted"}', values: 5x20}
      - {series: 'flushline_sync_duration_seconds_count{instance="deserted"}', values: 9x20}
      - {series: 'flushline_under_min_isr_partitions{instance="deserted"}', values: 1x20}
      - {series: 'flushline_waiting_records{instance="idle"}', values: 0x20}
      - {series: 'flushline_sync_duration_seconds_count{instance="idle"}', values: 9x20}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineDiskStalled"})
        eval_time: 3m
        exp_samples:
          - {labels: '{instance="stalled"}', value: 1}

  - name: a disk is filling when little is left, or when it will be full within hours
    interval: 15s
    input_series:
      - {series: 'flushline_disk_free_bytes{instance="low"}', values: 900x120}
      - {series: 'flushline_disk_size_bytes{instance="low"}', values: 10000x120}
      - {series: 'flushline_disk_free_bytes{instance="sinking"}', values: 3900-5x120}
      - {series: 'flushline_disk_size_bytes{instance="sinking"}', values: 10000x120}
      - {series: 'flushline_disk_free_bytes{instance="steady"}', values: 2000x120}
      - {series: 'flushline_disk_size_bytes{instance="steady"}', values: 10000x120}
      - {series: 'flushline_disk_free_bytes{instance="new"}', values: 9900-20x120}
      - {series: 'flushline_disk_size_bytes{instance="new"}', values: 10000x120}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineDiskFilling"})
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="low"}', value: 1}
          - {labels: '{instance="sinking"}', value: 1}

  - name: storage faults are told at once
    interval: 15s
    input_series:
      - {series: 'flushline_disk_full{instance="full"}', values: 0 1}
      - {series: 'flushline_offline_logs{instance="log"}', values: 0 1}
      - {series: 'flushline_offline_cores{instance="core"}', values: 0 1}
      - {series: 'flushline_disk_full{instance="sound"}', values: 0 0}
      - {series: 'flushline_offline_logs{instance="sound"}', values: 0 0}
      - {series: 'flushline_offline_cores{instance="sound"}', values: 0 0}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineDiskFull"})
        eval_time: 15s
        exp_samples:
          - {labels: '{instance="full"}', value: 1}
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineLogOffline"})
        eval_time: 15s
        exp_samples:
          - {labels: '{instance="core"}', value: 1}
          - {labels: '{instance="log"}', value: 1}

  - name: damage is critical once it stays, and a warning however soon it is mended
    interval: 1m
    input_series:
      - {series: 'flushline_damaged_logs{instance="unmended"}', values: 0x70 1x10}
      - {series: 'flushline_damaged_logs{instance="mended"}', values: 0x75 1 0x4}
      - {series: 'flushline_damage_found_total{instance="mended"}', values: 0x75 1x5}
      - {series: 'flushline_damage_found_total{instance="at its start"}', values: _x70 1x10}
      - {series: 'flushline_damage_found_total{instance="long ago"}', values: 1x80}
      - {series: 'flushline_damage_found_total{instance="sound"}', values: 0x80}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineLogDamaged"})
        eval_time: 78m
        exp_samples:
          - {labels: '{instance="unmended"}', value: 1}
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineDamageFound"})
        eval_time: 78m
        exp_samples:
          - {labels: '{instance="mended"}', value: 1}
          - {labels: '{instance="at its start"}', value: 1}

  - name: a scrub is overdue when it stays behind its interval
    interval: 1m
    input_series:
      - {series: 'flushline_scrub_age_seconds{instance="behind"}', values: 7000+60x70}
      - {series: 'flushline_scrub_interval_seconds{instance="behind"}', values: 7200x70}
      - {series: 'flushline_scrub_age_seconds{instance="caught up"}', values: 9000+60x30 1800+60x39}
      - {series: 'flushline_scrub_interval_seconds{instance="caught up"}', values: 7200x70}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineScrubOverdue"})
        eval_time: 70m
        exp_samples:
          - {labels: '{instance="behind"}', value: 1}

  - name: a node counts when it stays cut off
    interval: 15s
    input_series:
      - {series: 'flushline_cut_off{instance="isolated"}', values: 0 1x8}
      - {series: 'flushline_cut_off{instance="back"}', values: 0x5 1 1 0 0}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineNodeCutOff"})
        eval_time: 1m45s
        exp_samples:
          - {labels: '{instance="isolated"}', value: 1}

  - name: lag counts when it grows, however large it is
    interval: 15s
    input_series:
      - {series: 'kafka_consumergroup_lag{job="flushline", consumergroup="stuck"}', values: 0+15x120}
      - {series: 'kafka_consumergroup_lag{job="flushline", consumergroup="steady"}', values: 900000x120}
      - {series: 'kafka_consumergroup_lag{job="flushline", consumergroup="catching-up"}', values: 900000-99x120}
      - {series: 'kafka_consumergroup_lag{job="flushline", consumergroup="bursty"}', values: 0+9000x15 0+9500x15 0+9900x15 0+9990x15 0+9999x15 0+9999x15 0+9999x15}
    promql_expr_test:
      - expr: count by (consumergroup) (ALERTS{alertstate="firing", alertname="FlushlineLagGrowing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{consumergroup="stuck"}', value: 1}

  - name: offline partitions raise one alert for their cluster, and a failover none
    interval: 15s
    input_series:
      - {series: 'flushline_offline_partitions{cluster="stuck", instance="a"}', values: 2x12}
      - {series: 'flushline_offline_partitions{cluster="stuck", instance="b"}', values: 2x12}
      - {series: 'flushline_offline_partitions{cluster="failover", instance="c"}', values: 0x10 2 2}
    promql_expr_test:
      - expr: count by (cluster) (ALERTS{alertstate="firing", alertname="FlushlinePartitionsOffline"})
        eval_time: 3m
        exp_samples:
          - {labels: '{cluster="stuck"}', value: 1}

  - name: a partition that stays under its minimum counts, and a dip does not
    interval: 15s
    input_series:
      - {series: 'flushline_under_min_isr_partitions{instance="stuck"}', values: 1x12}
      - {series: 'flushline_under_min_isr_partitions{instance="dip"}', values: 0x10 1 1}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineUnderMinInSync"})
        eval_time: 3m
        exp_samples:
          - {labels: '{instance="stuck"}', value: 1}

  - name: a replica that stays out of sync counts, and one that restarts does not
    interval: 15s
    input_series:
      - {series: 'flushline_under_replicated_partitions{instance="stuck"}', values: 4x24}
      - {series: 'flushline_under_replicated_partitions{instance="restart"}', values: 0x12 4x11}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineUnderReplicated"})
        eval_time: 6m
        exp_samples:
          - {labels: '{instance="stuck"}', value: 1}

  - name: a cluster needs a controller on any one of its nodes
    interval: 15s
    input_series:
      - {series: 'flushline_active_controller{cluster="headless", instance="a"}', values: 0x12}
      - {series: 'flushline_active_controller{cluster="led", instance="b"}', values: 1x4 0x7}
      - {series: 'flushline_active_controller{cluster="led", instance="c"}', values: 0x5 1x6}
    promql_expr_test:
      - expr: count by (cluster) (ALERTS{alertstate="firing", alertname="FlushlineNoController"})
        eval_time: 3m
        exp_samples:
          - {labels: '{cluster="headless"}', value: 1}

  - name: a recent unclean election counts, also on a node that is new
    interval: 1m
    input_series:
      - {series: 'flushline_unclean_leader_elections_total{instance="recent"}', values: 0x25 1x4}
      - {series: 'flushline_unclean_leader_elections_total{instance="new"}', values: _x27 1x3}
      - {series: 'flushline_unclean_leader_elections_total{instance="long ago"}', values: 0 1x29}
      - {series: 'flushline_unclean_leader_elections_total{instance="never"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineUncleanElection"})
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="recent"}', value: 1}
          - {labels: '{instance="new"}', value: 1}

  - name: elections that go on count, and a rolling restart does not
    interval: 1m
    input_series:
      - {series: 'flushline_leader_elections_total{cluster="flapping", instance="a"}', values: 0+1x40}
      - {series: 'flushline_leader_elections_total{cluster="restarted", instance="b"}', values: 0x25 0+100x14}
    promql_expr_test:
      - expr: count by (cluster) (ALERTS{alertstate="firing", alertname="FlushlineFrequentElections"})
        eval_time: 40m
        exp_samples:
          - {labels: '{cluster="flapping"}', value: 1}

  - name: elections are slow when they take over a second on average
    interval: 1m
    input_series:
      - {series: 'flushline_leader_election_duration_seconds_sum{instance="slow"}', values: 0x4 3x4}
      - {series: 'flushline_leader_election_duration_seconds_count{instance="slow"}', values: 0x4 2x4}
      - {series: 'flushline_leader_election_duration_seconds_sum{instance="fast"}', values: 0x4 3x4}
      - {series: 'flushline_leader_election_duration_seconds_count{instance="fast"}', values: 0x4 100x4}
      - {series: 'flushline_leader_election_duration_seconds_sum{instance="quiet"}', values: 9x9}
      - {series: 'flushline_leader_election_duration_seconds_count{instance="quiet"}', values: 1x9}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineSlowElections"})
        eval_time: 9m
        exp_samples:
          - {labels: '{instance="slow"}', value: 1}

  - name: replica lag counts when it grows, and not when it swings or shrinks
    interval: 1m
    input_series:
      - {series: 'flushline_replica_lag_records{instance="growing"}', values: 0+500x30}
      - {series: 'flushline_replica_lag_records{instance="busy"}', values: 50000x30}
      - {series: 'flushline_replica_lag_records{instance="catching up"}', values: 90000-3000x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineReplicaLagGrowing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{instance="growing"}', value: 1}

  - name: a broker with over 10,000 partitions counts
    interval: 1m
    input_series:
      - {series: 'flushline_partitions{instance="crowded"}', values: 10001x16}
      - {series: 'flushline_partitions{instance="full"}', values: 10000x16}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing", alertname="FlushlineManyPartitions"})
        eval_time: 16m
        exp_samples:
          - {labels: '{instance="crowded"}', value: 1}
