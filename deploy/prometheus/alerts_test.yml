# promtool test rules alerts_test.yml
# Series have one value a minute, and the clock starts at 0: `0+60x30` is a timestamp that keeps up with it.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a producer is down, but not for a restart, and a node is no such producer
    interval: 1m
    input_series:
      - series: up{job="jobledger-schedd", instance="ap1"}
        values: 1 1 0x10 1x5
      - series: up{job="jobledger-openpbs", instance="pbs"}
        values: 1 1 0x10 1x5
      - series: up{job="jobledger-schedd", instance="ap2"}
        values: 1 0 0 1x15
      - series: up{job="jobledger-node", instance="w0"}
        values: 0x20
    alert_rule_test:
      - {alertname: JobledgerProducerDown, eval_time: 6m, exp_alerts: []}
      - alertname: JobledgerProducerDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: jobledger-schedd, instance: ap1, severity: critical}
            exp_annotations:
              summary: The producer at ap1 does not answer
              runbook: docs/operations/runbook.md#jobledgerproducerdown
          - exp_labels: {job: jobledger-openpbs, instance: pbs, severity: critical}
            exp_annotations:
              summary: The producer at pbs does not answer
              runbook: docs/operations/runbook.md#jobledgerproducerdown
      - {alertname: JobledgerProducerDown, eval_time: 14m, exp_alerts: []}

  - name: one producer falls behind, and another only meets a burst
    interval: 1m
    input_series:
      - series: jobledger_producer_lag_seconds{job="jobledger-schedd", instance="ap1", source="log"}
        values: 0+60x15 0x5
      - series: jobledger_producer_lag_seconds{job="jobledger-schedd", instance="ap2", source="log"}
        values: 0x7 400 400 400 0x10
    alert_rule_test:
      - {alertname: JobledgerProducerBehind, eval_time: 10m, exp_alerts: []}
      - alertname: JobledgerProducerBehind
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: jobledger-schedd, instance: ap1, source: log, severity: warning}
            exp_annotations:
              summary: The producer at ap1 is 12m 0s behind its log
              runbook: docs/operations/runbook.md#jobledgerproducerbehind
      - {alertname: JobledgerProducerBehind, eval_time: 17m, exp_alerts: []}

  - name: Kafka refuses one producer and hangs for another, beside an idle one, a busy one and a node
    interval: 1m
    input_series:
      - series: jobledger_producer_waiting{job="jobledger-schedd", instance="ap1"}
        values: 1x10 0x5
      - series: jobledger_producer_events_sent_total{job="jobledger-schedd", instance="ap1"}
        values: 0x15
      - series: jobledger_producer_events_acknowledged_total{job="jobledger-schedd", instance="ap1"}
        values: 0x15
      - series: jobledger_producer_last_acknowledged_timestamp_seconds{job="jobledger-schedd", instance="ap1"}
        values: 0x15
      - series: jobledger_producer_waiting{job="jobledger-schedd", instance="ap2"}
        values: 0x15
      - series: jobledger_producer_events_sent_total{job="jobledger-schedd", instance="ap2"}
        values: 9x15
      - series: jobledger_producer_events_acknowledged_total{job="jobledger-schedd", instance="ap2"}
        values: 4x10 9x4
      - series: jobledger_producer_last_acknowledged_timestamp_seconds{job="jobledger-schedd", instance="ap2"}
        values: 0x10 660x4
      - series: jobledger_producer_waiting{job="jobledger-schedd", instance="idle"}
        values: 0x15
      - series: jobledger_producer_events_sent_total{job="jobledger-schedd", instance="idle"}
        values: 9x15
      - series: jobledger_producer_events_acknowledged_total{job="jobledger-schedd", instance="idle"}
        values: 9x15
      - series: jobledger_producer_last_acknowledged_timestamp_seconds{job="jobledger-schedd", instance="idle"}
        values: 0x15
      - series: jobledger_producer_waiting{job="jobledger-schedd", instance="busy"}
        values: 0x15
      - series: jobledger_producer_events_sent_total{job="jobledger-schedd", instance="busy"}
        values: 9+100x15
      - series: jobledger_producer_events_acknowledged_total{job="jobledger-schedd", instance="busy"}
        values: 0+100x15
      - series: jobledger_producer_last_acknowledged_timestamp_seconds{job="jobledger-schedd", instance="busy"}
        values: 0+60x15
      - series: jobledger_producer_waiting{job="jobledger-node", instance="w0"}
        values: 1x15
    alert_rule_test:
      - {alertname: JobledgerProducerNotAcknowledged, eval_time: 4m, exp_alerts: []}
      - alertname: JobledgerProducerNotAcknowledged
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: jobledger-schedd, instance: ap1, severity: critical}
            exp_annotations:
              summary: Nothing takes the events of the producer at ap1
              runbook: docs/operations/runbook.md#jobledgerproducernotacknowledged
          - exp_labels: {job: jobledger-schedd, instance: ap2, severity: critical}
            exp_annotations:
              summary: Nothing takes the events of the producer at ap2
              runbook: docs/operations/runbook.md#jobledgerproducernotacknowledged
      - {alertname: JobledgerProducerNotAcknowledged, eval_time: 12m, exp_alerts: []}

  - name: a gap is there at the first scrape, outlasts a restart, and a later one is told again
    interval: 1m
    input_series:
      - series: jobledger_producer_last_gap_timestamp_seconds{job="jobledger-schedd", instance="ap1", source="log"}
        values: _x5 290 290 stale 0x70 4700x5
      - series: jobledger_producer_last_gap_timestamp_seconds{job="jobledger-schedd", instance="ap2", source="log"}
        values: 0x90
    alert_rule_test:
      - {alertname: JobledgerGapFound, eval_time: 4m, exp_alerts: []}
      - alertname: JobledgerGapFound
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: jobledger-schedd, instance: ap1, source: log, severity: critical}
            exp_annotations:
              summary: Part of a log was gone before the producer at ap1 read it
              runbook: docs/operations/runbook.md#jobledgergapfound
      - alertname: JobledgerGapFound
        eval_time: 50m
        exp_alerts:
          - exp_labels: {job: jobledger-schedd, instance: ap1, source: log, severity: critical}
            exp_annotations:
              summary: Part of a log was gone before the producer at ap1 read it
              runbook: docs/operations/runbook.md#jobledgergapfound
      - {alertname: JobledgerGapFound, eval_time: 70m, exp_alerts: []}
      - alertname: JobledgerGapFound
        eval_time: 80m
        exp_alerts:
          - exp_labels: {job: jobledger-schedd, instance: ap1, source: log, severity: critical}
            exp_annotations:
              summary: Part of a log was gone before the producer at ap1 read it
              runbook: docs/operations/runbook.md#jobledgergapfound

  - name: a skipped line is told for an hour, unless it is a node's
    interval: 1m
    input_series:
      - series: jobledger_producer_last_skip_timestamp_seconds{job="jobledger-schedd", instance="ap1", source="log"}
        values: 0x4 290x70
      - series: jobledger_producer_last_skip_timestamp_seconds{job="jobledger-node", instance="w0"}
        values: 0x4 290x70
    alert_rule_test:
      - {alertname: JobledgerInputSkipped, eval_time: 4m, exp_alerts: []}
      - alertname: JobledgerInputSkipped
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: jobledger-schedd, instance: ap1, source: log, severity: warning}
            exp_annotations:
              summary: The producer at ap1 skipped something that it could not read
              runbook: docs/operations/runbook.md#jobledgerinputskipped
      - {alertname: JobledgerInputSkipped, eval_time: 70m, exp_alerts: []}

  - name: one schedd fails every query, and another fails once and has its producer restarted
    interval: 1m
    input_series:
      - series: jobledger_producer_resync_failures_total{job="jobledger-schedd", instance="ap1", source="log"}
        values: 0x14 1x14 2x14 3x40
      - series: jobledger_producer_resync_failures_total{job="jobledger-schedd", instance="ap2", source="log"}
        values: 0x14 1x14 0x55
    alert_rule_test:
      - {alertname: JobledgerScheddNotAnswering, eval_time: 35m, exp_alerts: []}
      - alertname: JobledgerScheddNotAnswering
        eval_time: 42m
        exp_alerts:
          - exp_labels: {job: jobledger-schedd, instance: ap1, source: log, severity: warning}
            exp_annotations:
              summary: The schedd does not answer its producer at ap1
              runbook: docs/operations/runbook.md#jobledgerscheddnotanswering
      - {alertname: JobledgerScheddNotAnswering, eval_time: 70m, exp_alerts: []}

  - name: one collector fails every query, and another is restarted
    interval: 1m
    input_series:
      - series: jobledger_producer_resync_failures_total{job="jobledger-collector", instance="c", source="the collector a"}
        values: 0x4 1x4 2x4 3x4 4x4 5x4 6x4 7x4 8x4 9x30
      - series: jobledger_producer_resync_failures_total{job="jobledger-collector", instance="d", source="the collector b"}
        values: 0x4 1x4 2x65
    alert_rule_test:
      - {alertname: JobledgerCollectorNotAnswering, eval_time: 25m, exp_alerts: []}
      - alertname: JobledgerCollectorNotAnswering
        eval_time: 42m
        exp_alerts:
          - exp_labels: {job: jobledger-collector, instance: c, source: the collector a, severity: warning}
            exp_annotations:
              summary: The producer at c gets no readings from the collector a
              runbook: docs/operations/runbook.md#jobledgercollectornotanswering
      - {alertname: JobledgerScheddNotAnswering, eval_time: 42m, exp_alerts: []}
      - {alertname: JobledgerCollectorNotAnswering, eval_time: 70m, exp_alerts: []}

  - name: a silent scheduler is one alert for all consumers, and an idle or a retired one is none
    interval: 1m
    input_series:
      - series: jobledger_consumer_caught_up_timestamp_seconds{job="jobledger-consume", instance="c1", topic="events"}
        values: 0+60x30
      - series: jobledger_consumer_partitions{job="jobledger-consume", instance="c1", topic="events"}
        values: 2x30
      - series: jobledger_store_schedulers_read_timestamp_seconds{job="jobledger-consume", instance="c1"}
        values: 0+60x30
      - series: jobledger_scheduler_last_heard_timestamp_seconds{job="jobledger-consume", instance="c1", scheduler="idle"}
        values: 0+60x30
      - series: jobledger_scheduler_last_heard_timestamp_seconds{job="jobledger-consume", instance="c1", scheduler="gone"}
        values: 0x20 1260+60x9
      - series: jobledger_scheduler_last_heard_timestamp_seconds{job="jobledger-consume", instance="c1", scheduler="retired"}
        values: -700000x30
      - series: jobledger_consumer_caught_up_timestamp_seconds{job="jobledger-consume", instance="c2", topic="events"}
        values: 0+60x30
      - series: jobledger_consumer_partitions{job="jobledger-consume", instance="c2", topic="events"}
        values: 2x30
      - series: jobledger_store_schedulers_read_timestamp_seconds{job="jobledger-consume", instance="c2"}
        values: 0+60x30
      - series: jobledger_scheduler_last_heard_timestamp_seconds{job="jobledger-consume", instance="c2", scheduler="idle"}
        values: 0+60x30
      - series: jobledger_scheduler_last_heard_timestamp_seconds{job="jobledger-consume", instance="c2", scheduler="gone"}
        values: 0x20 1260+60x9
      - series: jobledger_consumer_caught_up_timestamp_seconds{job="jobledger-consume", instance="c3", topic="events"}
        values: 0x30
      - series: jobledger_consumer_partitions{job="jobledger-consume", instance="c3", topic="events"}
        values: 0x30
      - series: jobledger_store_schedulers_read_timestamp_seconds{job="jobledger-consume", instance="c3"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: JobledgerSchedulerSilent, eval_time: 10m, exp_alerts: []}
      - alertname: JobledgerSchedulerSilent
        eval_time: 12m
        exp_alerts:
          - exp_labels: {scheduler: gone, severity: critical}
            exp_annotations:
              summary: Nothing has come from gone for 12m 0s
              runbook: docs/operations/runbook.md#jobledgerschedulersilent
      - {alertname: JobledgerSchedulerSilent, eval_time: 22m, exp_alerts: []}

  - name: while the only consumer is away for 20 minutes and catches up, the silent stay silent and no other becomes so
    interval: 1m
    input_series:
      - series: jobledger_consumer_caught_up_timestamp_seconds{job="jobledger-consume", instance="c1", topic="events"}
        values: 0+60x15 stale _x19 0x9 2760+60x9
      - series: jobledger_consumer_partitions{job="jobledger-consume", instance="c1", topic="events"}
        values: 4x15 stale _x19 0 4x18
      - series: jobledger_store_schedulers_read_timestamp_seconds{job="jobledger-consume", instance="c1"}
        values: 0+60x15 stale _x19 2160+60x19
      - series: jobledger_scheduler_last_heard_timestamp_seconds{job="jobledger-consume", instance="c1", scheduler="idle"}
        values: 0+60x15 stale _x19 900x9 2760+60x9
      - series: jobledger_scheduler_last_heard_timestamp_seconds{job="jobledger-consume", instance="c1", scheduler="gone"}
        values: 0x15 stale _x19 0x19
    alert_rule_test:
      - alertname: JobledgerSchedulerSilent
        eval_time: 30m
        exp_alerts:
          - exp_labels: {scheduler: gone, severity: critical}
            exp_annotations:
              summary: Nothing has come from gone for 15m 0s
              runbook: docs/operations/runbook.md#jobledgerschedulersilent
      - alertname: JobledgerSchedulerSilent
        eval_time: 36m
        exp_alerts:
          - exp_labels: {scheduler: gone, severity: critical}
            exp_annotations:
              summary: Nothing has come from gone for 15m 0s
              runbook: docs/operations/runbook.md#jobledgerschedulersilent
      - alertname: JobledgerSchedulerSilent
        eval_time: 45m
        exp_alerts:
          - exp_labels: {scheduler: gone, severity: critical}
            exp_annotations:
              summary: Nothing has come from gone for 15m 0s
              runbook: docs/operations/runbook.md#jobledgerschedulersilent
      - alertname: JobledgerSchedulerSilent
        eval_time: 55m
        exp_alerts:
          - exp_labels: {scheduler: gone, severity: critical}
            exp_annotations:
              summary: Nothing has come from gone for 55m 0s
              runbook: docs/operations/runbook.md#jobledgerschedulersilent

  - name: a scheduler is not silent because the consumer of its partition is behind
    interval: 1m
    input_series:
      - series: jobledger_consumer_caught_up_timestamp_seconds{job="jobledger-consume", instance="c1", topic="events"}
        values: 0+60x30
      - series: jobledger_consumer_partitions{job="jobledger-consume", instance="c1", topic="events"}
        values: 2x30
      - series: jobledger_store_schedulers_read_timestamp_seconds{job="jobledger-consume", instance="c1"}
        values: 0+60x30
      - series: jobledger_scheduler_last_heard_timestamp_seconds{job="jobledger-consume", instance="c1", scheduler="idle"}
        values: 60x30
      - series: jobledger_consumer_caught_up_timestamp_seconds{job="jobledger-consume", instance="c2", topic="events"}
        values: 60x30
      - series: jobledger_consumer_partitions{job="jobledger-consume", instance="c2", topic="events"}
        values: 2x30
      - series: jobledger_store_schedulers_read_timestamp_seconds{job="jobledger-consume", instance="c2"}
        values: 0+60x30
      - series: jobledger_scheduler_last_heard_timestamp_seconds{job="jobledger-consume", instance="c2", scheduler="idle"}
        values: 60x30
    alert_rule_test:
      - {alertname: JobledgerSchedulerSilent, eval_time: 30m, exp_alerts: []}

  - name: nor because the heartbeats cannot be read, which is an alert of its own while the store is there
    interval: 1m
    input_series:
      - series: jobledger_consumer_caught_up_timestamp_seconds{job="jobledger-consume", instance="c1", topic="events"}
        values: 0+60x40
      - series: jobledger_consumer_partitions{job="jobledger-consume", instance="c1", topic="events"}
        values: 2x40
      - series: jobledger_store_schedulers_read_timestamp_seconds{job="jobledger-consume", instance="c1"}
        values: 60x40
      - series: jobledger_scheduler_last_heard_timestamp_seconds{job="jobledger-consume", instance="c1", scheduler="idle"}
        values: 60x40
      - series: jobledger_store_up{job="jobledger-consume", instance="c1"}
        values: 1x30 0x9
    alert_rule_test:
      - {alertname: JobledgerSchedulerSilent, eval_time: 30m, exp_alerts: []}
      - {alertname: JobledgerHeartbeatsUnreadable, eval_time: 20m, exp_alerts: []}
      - alertname: JobledgerHeartbeatsUnreadable
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: jobledger-consume, severity: warning}
            exp_annotations:
              summary: No consumer can read the heartbeats, so a silent scheduler would go unnoticed
              runbook: docs/operations/runbook.md#jobledgerheartbeatsunreadable
      - {alertname: JobledgerHeartbeatsUnreadable, eval_time: 35m, exp_alerts: []}

  - name: one consumer goes, then the other, then service discovery forgets both
    interval: 1m
    input_series:
      - series: up{job="jobledger-consume", instance="c1"}
        values: 0x30 stale
      - series: up{job="jobledger-consume", instance="c2"}
        values: 1x20 0x9 stale
    alert_rule_test:
      - {alertname: JobledgerConsumerDown, eval_time: 10m, exp_alerts: []}
      - alertname: JobledgerConsumerDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: jobledger-consume, instance: c1, severity: warning}
            exp_annotations:
              summary: The consumer at c1 does not answer, though another does
              runbook: docs/operations/runbook.md#jobledgerconsumerdown
      - {alertname: JobledgerNoConsumer, eval_time: 24m, exp_alerts: []}
      - alertname: JobledgerNoConsumer
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No consumer answers, so no record is written
              runbook: docs/operations/runbook.md#jobledgernoconsumer
      - {alertname: JobledgerConsumerDown, eval_time: 27m, exp_alerts: []}
      - alertname: JobledgerNoConsumer
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No consumer answers, so no record is written
              runbook: docs/operations/runbook.md#jobledgernoconsumer

  - name: one machine needs no consumer and no notifier
    interval: 1m
    input_series:
      - series: up{job="jobledger-schedd", instance="ap1"}
        values: 1x20
      - series: jobledger_store_events_total{job="jobledger-schedd", instance="ap1"}
        values: 0x20
    alert_rule_test:
      - {alertname: JobledgerNoConsumer, eval_time: 20m, exp_alerts: []}
      - {alertname: JobledgerNotifierDown, eval_time: 20m, exp_alerts: []}

  - name: the notifier is down, comes back, and is then lost by service discovery
    interval: 1m
    input_series:
      - series: up{job="jobledger-notify", instance="n"}
        values: 1 0x9 1x4 stale
    alert_rule_test:
      - {alertname: JobledgerNotifierDown, eval_time: 4m, exp_alerts: []}
      - alertname: JobledgerNotifierDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: jobledger-notify, instance: n, severity: critical}
            exp_annotations:
              summary: A notifier does not answer, so its webhooks are not sent
              runbook: docs/operations/runbook.md#jobledgernotifierdown
      - {alertname: JobledgerNotifierDown, eval_time: 14m, exp_alerts: []}
      - alertname: JobledgerNotifierDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: jobledger-notify, severity: critical}
            exp_annotations:
              summary: A notifier does not answer, so its webhooks are not sent
              runbook: docs/operations/runbook.md#jobledgernotifierdown

  - name: consumers that share a topic have the lag of the slowest
    interval: 1m
    input_series:
      - series: jobledger_consumer_lag_seconds{job="jobledger-consume", instance="c1", topic="events"}
        values: 0+60x15 2x5
      - series: jobledger_consumer_lag_seconds{job="jobledger-consume", instance="c2", topic="events"}
        values: 0+50x15 2x5
      - series: jobledger_consumer_lag_seconds{job="jobledger-consume", instance="c3", topic="events"}
        values: 0x21
      - series: jobledger_consumer_lag_seconds{job="jobledger-consume", instance="c1", topic="samples"}
        values: 200x21
      - series: jobledger_consumer_lag_seconds{job="jobledger-consume", instance="c2", topic="samples"}
        values: 200x21
    alert_rule_test:
      - {alertname: JobledgerConsumerLag, eval_time: 10m, exp_alerts: []}
      - alertname: JobledgerConsumerLag
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: jobledger-consume, topic: events, severity: warning}
            exp_annotations:
              summary: jobledger-consume is 12m 0s behind the events
              runbook: docs/operations/runbook.md#jobledgerconsumerlag
      - {alertname: JobledgerConsumerLag, eval_time: 17m, exp_alerts: []}

  - name: Kafka stops answering a consumer and gives the notifier no partition, while a spare consumer is fine
    interval: 1m
    input_series:
      - series: jobledger_consumer_lag_measured_timestamp_seconds{job="jobledger-consume", instance="c1", topic="events"}
        values: 0+60x10 600x9 1260+60x4
      - series: jobledger_consumer_partitions{job="jobledger-consume", instance="c1", topic="events"}
        values: 4x25
      - series: jobledger_consumer_lag_measured_timestamp_seconds{job="jobledger-consume", instance="c2", topic="events"}
        values: 0+60x25
      - series: jobledger_consumer_partitions{job="jobledger-consume", instance="c2", topic="events"}
        values: 0x25
      - series: jobledger_consumer_lag_measured_timestamp_seconds{job="jobledger-notify", instance="n", topic="events"}
        values: 0+60x25
      - series: jobledger_consumer_partitions{job="jobledger-notify", instance="n", topic="events"}
        values: 4x10 0x9 4x4
    alert_rule_test:
      - {alertname: JobledgerConsumerNotReading, eval_time: 10m, exp_alerts: []}
      - alertname: JobledgerConsumerNotReading
        eval_time: 19m
        exp_alerts:
          - exp_labels: {job: jobledger-consume, topic: events, severity: critical}
            exp_annotations:
              summary: jobledger-consume cannot read the events from Kafka
              runbook: docs/operations/runbook.md#jobledgerconsumernotreading
          - exp_labels: {job: jobledger-notify, topic: events, severity: critical}
            exp_annotations:
              summary: jobledger-notify cannot read the events from Kafka
              runbook: docs/operations/runbook.md#jobledgerconsumernotreading
      - {alertname: JobledgerConsumerNotReading, eval_time: 22m, exp_alerts: []}

  - name: the store refuses writes, and later is away while there is nothing to write
    interval: 1m
    input_series:
      - series: jobledger_consumer_waiting{job="jobledger-consume", instance="c1", topic="events", on="store"}
        values: 0 1x9 0x30
      - series: jobledger_consumer_waiting{job="jobledger-consume", instance="c2", topic="events", on="store"}
        values: 0x41
      - series: jobledger_consumer_waiting{job="jobledger-consume", instance="c1", topic="events", on="kafka"}
        values: 1x41
      - series: jobledger_store_up{job="jobledger-consume", instance="c1"}
        values: 1x19 0x9 1x11
    alert_rule_test:
      - {alertname: JobledgerStoreRefusing, eval_time: 4m, exp_alerts: []}
      - alertname: JobledgerStoreRefusing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: jobledger-consume, severity: critical}
            exp_annotations:
              summary: The store of jobledger-consume is unreachable, or refuses
              runbook: docs/operations/runbook.md#jobledgerstorerefusing
      - {alertname: JobledgerStoreRefusing, eval_time: 18m, exp_alerts: []}
      - alertname: JobledgerStoreRefusing
        eval_time: 27m
        exp_alerts:
          - exp_labels: {job: jobledger-consume, severity: critical}
            exp_annotations:
              summary: The store of jobledger-consume is unreachable, or refuses
              runbook: docs/operations/runbook.md#jobledgerstorerefusing
      - {alertname: JobledgerStoreRefusing, eval_time: 32m, exp_alerts: []}

  - name: a reader waits for the schema registry, which is not blamed on the store
    interval: 1m
    input_series:
      - series: jobledger_consumer_waiting{job="jobledger-notify", instance="n1", topic="events", on="registry"}
        values: 0 1x9 0x5
    alert_rule_test:
      - {alertname: JobledgerRegistryRefusing, eval_time: 4m, exp_alerts: []}
      - alertname: JobledgerRegistryRefusing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: jobledger-notify, severity: critical}
            exp_annotations:
              summary: jobledger-notify waits for the schema registry
              runbook: docs/operations/runbook.md#jobledgerregistryrefusing
      - {alertname: JobledgerStoreRefusing, eval_time: 7m, exp_alerts: []}
      - {alertname: JobledgerRegistryRefusing, eval_time: 12m, exp_alerts: []}

  - name: expired events and expired samples are told apart
    interval: 1m
    input_series:
      - series: jobledger_consumer_last_expiry_timestamp_seconds{job="jobledger-consume", instance="c1", topic="events"}
        values: _x5 290 stale 0x80
      - series: jobledger_consumer_last_expiry_timestamp_seconds{job="jobledger-consume", instance="c1", topic="samples"}
        values: 0x69 4190x70
      - series: jobledger_consumer_last_expiry_timestamp_seconds{job="jobledger-notify", instance="n", topic="events"}
        values: 0x80
    alert_rule_test:
      - {alertname: JobledgerEventsExpired, eval_time: 4m, exp_alerts: []}
      - alertname: JobledgerEventsExpired
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: jobledger-consume, severity: critical}
            exp_annotations:
              summary: Kafka removed events before jobledger-consume read them
              runbook: docs/operations/runbook.md#jobledgereventsexpired
      - {alertname: JobledgerSamplesExpired, eval_time: 30m, exp_alerts: []}
      - {alertname: JobledgerEventsExpired, eval_time: 72m, exp_alerts: []}
      - alertname: JobledgerSamplesExpired
        eval_time: 72m
        exp_alerts:
          - exp_labels: {job: jobledger-consume, severity: warning}
            exp_annotations:
              summary: Kafka removed samples before jobledger-consume read them
              runbook: docs/operations/runbook.md#jobledgersamplesexpired
      - {alertname: JobledgerSamplesExpired, eval_time: 135m, exp_alerts: []}

  - name: dead letters of two consumers are one alert, also from the first scrape, and the notifier adds none
    interval: 1m
    input_series:
      - series: jobledger_consumer_last_dead_letter_timestamp_seconds{job="jobledger-consume", instance="c1", topic="events"}
        values: _x5 290x80
      - series: jobledger_consumer_last_dead_letter_timestamp_seconds{job="jobledger-consume", instance="c2", topic="events"}
        values: 0x5 350x80
      - series: jobledger_consumer_last_dead_letter_timestamp_seconds{job="jobledger-notify", instance="n", topic="samples"}
        values: 0x4 290x80
    alert_rule_test:
      - {alertname: JobledgerDeadLetters, eval_time: 4m, exp_alerts: []}
      - alertname: JobledgerDeadLetters
        eval_time: 7m
        exp_alerts:
          - exp_labels: {topic: events, severity: warning}
            exp_annotations:
              summary: Messages among the events became dead letters
              runbook: docs/operations/runbook.md#jobledgerdeadletters
      - {alertname: JobledgerDeadLetters, eval_time: 70m, exp_alerts: []}

  - name: a webhook fails across a restart and at the longest backoff, beside one that fails now and then
    interval: 1m
    input_series:
      - series: jobledger_notify_failed_attempts_total{job="jobledger-notify", instance="n", endpoint="portal"}
        values: 1+3x9 1x11 2x11 3x20
      - series: jobledger_notify_delivered_total{job="jobledger-notify", instance="n", endpoint="portal"}
        values: 50x9 0x30 1x13
      - series: jobledger_notify_waiting_notices{job="jobledger-notify", instance="n", endpoint="portal"}
        values: 1x40 0x13
      - series: jobledger_notify_failed_attempts_total{job="jobledger-notify", instance="n", endpoint="flaky"}
        values: 0+1x55
      - series: jobledger_notify_delivered_total{job="jobledger-notify", instance="n", endpoint="flaky"}
        values: 0+20x55
      - series: jobledger_notify_waiting_notices{job="jobledger-notify", instance="n", endpoint="flaky"}
        values: 3x55
    alert_rule_test:
      - {alertname: JobledgerWebhookFailing, eval_time: 10m, exp_alerts: []}
      - alertname: JobledgerWebhookFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: jobledger-notify, instance: n, endpoint: portal, severity: warning}
            exp_annotations:
              summary: Most attempts at the webhook portal fail
              runbook: docs/operations/runbook.md#jobledgerwebhookfailing
      - alertname: JobledgerWebhookFailing
        eval_time: 33m
        exp_alerts:
          - exp_labels: {job: jobledger-notify, instance: n, endpoint: portal, severity: warning}
            exp_annotations:
              summary: Most attempts at the webhook portal fail
              runbook: docs/operations/runbook.md#jobledgerwebhookfailing
      - {alertname: JobledgerWebhookFailing, eval_time: 42m, exp_alerts: []}

  - name: a slow webhook has a backlog that lasts, and another only a burst
    interval: 1m
    input_series:
      - series: jobledger_notify_waiting_notices{job="jobledger-notify", instance="n", endpoint="portal"}
        values: 5000x40 10x5
      - series: jobledger_notify_waiting_notices{job="jobledger-notify", instance="n", endpoint="fast"}
        values: 0x20 9000x10 0x15
    alert_rule_test:
      - {alertname: JobledgerWebhookBehind, eval_time: 25m, exp_alerts: []}
      - alertname: JobledgerWebhookBehind
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: jobledger-notify, instance: n, endpoint: portal, severity: warning}
            exp_annotations:
              summary: 5000 notifications wait for the webhook portal
              runbook: docs/operations/runbook.md#jobledgerwebhookbehind
      - {alertname: JobledgerWebhookBehind, eval_time: 42m, exp_alerts: []}

  - name: notices stay given up across a restart, until they are sent again
    interval: 1m
    input_series:
      - series: jobledger_notify_given_up_notices{job="jobledger-notify", instance="n", endpoint="portal"}
        values: 0x4 2x4 stale 0 2x4 0x10
    alert_rule_test:
      - {alertname: JobledgerNoticesGivenUp, eval_time: 4m, exp_alerts: []}
      - alertname: JobledgerNoticesGivenUp
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: jobledger-notify, instance: n, endpoint: portal, severity: warning}
            exp_annotations:
              summary: "Notifications for the webhook portal are given up: 2"
              runbook: docs/operations/runbook.md#jobledgernoticesgivenup
      - {alertname: JobledgerNoticesGivenUp, eval_time: 24m, exp_alerts: []}

  - name: a loop stands still
    interval: 1m
    input_series:
      - series: jobledger_service_healthy{job="jobledger-consume", instance="c1"}
        values: 1 0x5 1x5
      - series: jobledger_service_healthy{job="jobledger-schedd", instance="ap1"}
        values: 1x12
      - series: jobledger_service_healthy{job="jobledger-node", instance="w0"}
        values: 0x12
    alert_rule_test:
      - {alertname: JobledgerServiceStuck, eval_time: 2m, exp_alerts: []}
      - alertname: JobledgerServiceStuck
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: jobledger-consume, instance: c1, severity: critical}
            exp_annotations:
              summary: A loop of jobledger-consume at c1 is stuck
              runbook: docs/operations/runbook.md#jobledgerservicestuck
      - {alertname: JobledgerServiceStuck, eval_time: 8m, exp_alerts: []}

  - name: one service keeps restarting, beside one that was upgraded, a node and a stranger
    interval: 1m
    input_series:
      - series: process_start_time_seconds{job="jobledger-consume", instance="c1"}
        values: 0+60x8 480x40
      - series: process_start_time_seconds{job="jobledger-schedd", instance="ap1"}
        values: 0x3 200x2 400x40
      - series: process_start_time_seconds{job="jobledger-node", instance="w0"}
        values: 0+60x48
      - series: process_start_time_seconds{job="other"}
        values: 0+60x48
    alert_rule_test:
      - {alertname: JobledgerServiceRestarting, eval_time: 3m, exp_alerts: []}
      - alertname: JobledgerServiceRestarting
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: jobledger-consume, instance: c1, severity: warning}
            exp_annotations:
              summary: jobledger-consume at c1 keeps restarting
              runbook: docs/operations/runbook.md#jobledgerservicerestarting
      - {alertname: JobledgerServiceRestarting, eval_time: 45m, exp_alerts: []}

  - name: of nodes that were drained, removed, never on or rebooted, none is down; one whose agent died is
    interval: 1m
    input_series:
      - series: up{job="jobledger-node", instance="w0"}
        values: 1x9 0x60
      - series: jobledger_node_jobs{job="jobledger-node", instance="w0"}
        values: 8x7 0 0 stale
      - series: up{job="jobledger-node", instance="w1"}
        values: 1x9 0 stale
      - series: jobledger_node_jobs{job="jobledger-node", instance="w1"}
        values: 8x9 stale
      - series: up{job="jobledger-node", instance="w2"}
        values: 0x70
      - series: up{job="jobledger-node", instance="w3"}
        values: 1x19 0x9 1x40
      - series: jobledger_node_jobs{job="jobledger-node", instance="w3"}
        values: 8x19 stale _x9 8x40
      - series: up{job="jobledger-node", instance="w4"}
        values: 1x29 0x29 1x10
      - series: jobledger_node_jobs{job="jobledger-node", instance="w4"}
        values: 8x29 stale _x29 8x10
    alert_rule_test:
      - {alertname: JobledgerNodeAgentsDown, eval_time: 28m, exp_alerts: []}
      - {alertname: JobledgerNodeAgentsDown, eval_time: 40m, exp_alerts: []}
      - alertname: JobledgerNodeAgentsDown
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Agents that went away while their nodes had jobs: 1"
              runbook: docs/operations/runbook.md#jobledgernodeagentsdown
      - {alertname: JobledgerNodeAgentsDown, eval_time: 64m, exp_alerts: []}

  - name: one node in eleven is not worth an alert
    interval: 1m
    input_series:
      - series: up{job="jobledger-node", instance="w0"}
        values: 1x9 0x30
      - series: jobledger_node_jobs{job="jobledger-node", instance="w0"}
        values: 8x9 stale
      - series: jobledger_node_jobs{job="jobledger-node", instance="w1"}
        values: 8x40
      - series: jobledger_node_jobs{job="jobledger-node", instance="w2"}
        values: 8x40
      - series: jobledger_node_jobs{job="jobledger-node", instance="w3"}
        values: 8x40
      - series: jobledger_node_jobs{job="jobledger-node", instance="w4"}
        values: 8x40
      - series: jobledger_node_jobs{job="jobledger-node", instance="w5"}
        values: 8x40
      - series: jobledger_node_jobs{job="jobledger-node", instance="w6"}
        values: 8x40
      - series: jobledger_node_jobs{job="jobledger-node", instance="w7"}
        values: 8x40
      - series: jobledger_node_jobs{job="jobledger-node", instance="w8"}
        values: 8x40
      - series: jobledger_node_jobs{job="jobledger-node", instance="w9"}
        values: 8x40
      - series: jobledger_node_jobs{job="jobledger-node", instance="w10"}
        values: 8x40
    alert_rule_test:
      - {alertname: JobledgerNodeAgentsDown, eval_time: 36m, exp_alerts: []}

  - name: nodes that are each not ready for a while after booting add up to no alert; one that stays so does
    interval: 1m
    input_series:
      - series: jobledger_service_ready{job="jobledger-node", instance="w0"}
        values: 0x19 1x60
      - series: jobledger_service_ready{job="jobledger-node", instance="w1"}
        values: _x15 0x19 1x45
      - series: jobledger_service_ready{job="jobledger-node", instance="w2"}
        values: 1x19 0x39 1x20
      - series: jobledger_service_ready{job="jobledger-schedd", instance="ap1"}
        values: 0x80
    alert_rule_test:
      - {alertname: JobledgerNodeAgentsNotReady, eval_time: 34m, exp_alerts: []}
      - alertname: JobledgerNodeAgentsNotReady
        eval_time: 54m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Agents that have not been ready for half an hour: 1"
              runbook: docs/operations/runbook.md#jobledgernodeagentsnotready
      - {alertname: JobledgerNodeAgentsNotReady, eval_time: 64m, exp_alerts: []}

  - name: nodes that drop samples are one alert, also if they came with drops or have gone since
    interval: 1m
    input_series:
      - series: jobledger_node_last_drop_timestamp_seconds{job="jobledger-node", instance="w0"}
        values: _x5 290 stale
      - series: jobledger_node_last_drop_timestamp_seconds{job="jobledger-node", instance="w1"}
        values: 0x5 350x80
      - series: jobledger_node_last_drop_timestamp_seconds{job="jobledger-node", instance="w2"}
        values: 0x85
    alert_rule_test:
      - {alertname: JobledgerSamplesDropped, eval_time: 4m, exp_alerts: []}
      - alertname: JobledgerSamplesDropped
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Nodes that dropped samples in the last hour: 2"
              runbook: docs/operations/runbook.md#jobledgersamplesdropped
      - {alertname: JobledgerSamplesDropped, eval_time: 70m, exp_alerts: []}
