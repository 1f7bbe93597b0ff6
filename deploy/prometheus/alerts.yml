# Each alert has a runbook entry in docs/operations/runbook.md. After a change: promtool test rules alerts_test.yml
# Spans in seconds are written as MINUTES * 60.
groups:
  - name: jobledger-producers
    rules:
      - alert: JobledgerProducerDown
        expr: up{job=~"jobledger-(schedd|openpbs|eventlog|collector)"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The producer at {{ $labels.instance }} does not answer"
          runbook: docs/operations/runbook.md#jobledgerproducerdown

      - alert: JobledgerProducerBehind
        expr: jobledger_producer_lag_seconds > 5 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The producer at {{ $labels.instance }} is {{ $value | humanizeDuration }} behind its log"
          runbook: docs/operations/runbook.md#jobledgerproducerbehind

      # The second half is for a server that hangs without an error. An idle producer has nothing outstanding.
      - alert: JobledgerProducerNotAcknowledged
        expr: |
          jobledger_producer_waiting{job!="jobledger-node"} == 1
          or (
            jobledger_producer_events_sent_total > jobledger_producer_events_acknowledged_total
            and time() - jobledger_producer_last_acknowledged_timestamp_seconds > 2 * 60
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Nothing takes the events of the producer at {{ $labels.instance }}"
          runbook: docs/operations/runbook.md#jobledgerproducernotacknowledged

      # Gaps are found at a start, before the first scrape, so their counter shows no increase.
      - alert: JobledgerGapFound
        expr: time() - (max_over_time(jobledger_producer_last_gap_timestamp_seconds[1h]) > 0) < 60 * 60
        labels: {severity: critical}
        annotations:
          summary: "Part of a log was gone before the producer at {{ $labels.instance }} read it"
          runbook: docs/operations/runbook.md#jobledgergapfound

      - alert: JobledgerInputSkipped
        expr: |
          time() - (max_over_time(jobledger_producer_last_skip_timestamp_seconds{job!="jobledger-node"}[1h]) > 0)
            < 60 * 60
        labels: {severity: warning}
        annotations:
          summary: "The producer at {{ $labels.instance }} skipped something that it could not read"
          runbook: docs/operations/runbook.md#jobledgerinputskipped

      # At the default of one query in 15 minutes, this takes two or three failures in a row.
      - alert: JobledgerScheddNotAnswering
        expr: increase(jobledger_producer_resync_failures_total{source!~"the collector .+"}[20m]) > 0
        for: 25m
        labels: {severity: warning}
        annotations:
          summary: "The schedd does not answer its producer at {{ $labels.instance }}"
          runbook: docs/operations/runbook.md#jobledgerscheddnotanswering

      # At the default of one query in 5 minutes, a restart of the collector costs too few readings for this.
      - alert: JobledgerCollectorNotAnswering
        expr: increase(jobledger_producer_resync_failures_total{source=~"the collector .+"}[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The producer at {{ $labels.instance }} gets no readings from {{ $labels.source }}"
          runbook: docs/operations/runbook.md#jobledgercollectornotanswering

  - name: jobledger-central
    rules:
      # Every heartbeat that reached Kafka before this time has been stored, and read back.
      - record: jobledger:heartbeats_known:timestamp_seconds
        expr: |
          clamp_max(
            min(
              jobledger_consumer_caught_up_timestamp_seconds{job="jobledger-consume", topic="events"}
              and jobledger_consumer_partitions > 0
            ),
            scalar(max(jobledger_store_schedulers_read_timestamp_seconds))
          )

      # Silence is measured up to that time, and not up to now. So while Kafka, the store or the consumers are down
      # no scheduler falls silent, and one that is silent stays so. After a week it counts as retired.
      - alert: JobledgerSchedulerSilent
        expr: |
          scalar(max_over_time(jobledger:heartbeats_known:timestamp_seconds[1d]))
            - max by (scheduler) (max_over_time(jobledger_scheduler_last_heard_timestamp_seconds[1d]))
            > 5 * 60 < 7 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Nothing has come from {{ $labels.scheduler }} for {{ $value | humanizeDuration }}"
          runbook: docs/operations/runbook.md#jobledgerschedulersilent

      # `jobledger run`, scraped as a producer, fills its store by itself.
      - alert: JobledgerNoConsumer
        expr: absent(up{job="jobledger-consume"} == 1) unless on () jobledger_store_events_total{job!="jobledger-consume"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No consumer answers, so no record is written
          runbook: docs/operations/runbook.md#jobledgernoconsumer

      - alert: JobledgerConsumerDown
        expr: up{job="jobledger-consume"} == 0 and on (job) up == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The consumer at {{ $labels.instance }} does not answer, though another does"
          runbook: docs/operations/runbook.md#jobledgerconsumerdown

      # A site need not have a notifier, so only one that service discovery has lost is missed.
      - alert: JobledgerNotifierDown
        expr: |
          up{job="jobledger-notify"} == 0
          or (max by (job) (max_over_time(up{job="jobledger-notify"}[1d])) unless on (job) up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A notifier does not answer, so its webhooks are not sent
          runbook: docs/operations/runbook.md#jobledgernotifierdown

      - alert: JobledgerConsumerLag
        expr: max by (job, topic) (jobledger_consumer_lag_seconds) > 5 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is {{ $value | humanizeDuration }} behind the {{ $labels.topic }}"
          runbook: docs/operations/runbook.md#jobledgerconsumerlag

      # Its lag then looks like 0. One consumer without partitions is only a spare.
      - alert: JobledgerConsumerNotReading
        expr: |
          max by (job, topic) (time() - jobledger_consumer_lag_measured_timestamp_seconds) > 2 * 60
          or sum by (job, topic) (jobledger_consumer_partitions) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} cannot read the {{ $labels.topic }} from Kafka"
          runbook: docs/operations/runbook.md#jobledgerconsumernotreading

      - alert: JobledgerStoreRefusing
        expr: max by (job) (jobledger_consumer_waiting{on="store"} or 1 - jobledger_store_up) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.job }} is unreachable, or refuses"
          runbook: docs/operations/runbook.md#jobledgerstorerefusing

      - alert: JobledgerRegistryRefusing
        expr: max by (job) (jobledger_consumer_waiting{on="registry"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} waits for the schema registry"
          runbook: docs/operations/runbook.md#jobledgerregistryrefusing

      - alert: JobledgerHeartbeatsUnreadable
        expr: |
          time() - max by (job) (jobledger_store_schedulers_read_timestamp_seconds) > 5 * 60
          and max by (job) (jobledger_store_up) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No consumer can read the heartbeats, so a silent scheduler would go unnoticed
          runbook: docs/operations/runbook.md#jobledgerheartbeatsunreadable

      - alert: JobledgerEventsExpired
        expr: |
          time() - max by (job) (
            max_over_time(jobledger_consumer_last_expiry_timestamp_seconds{topic="events"}[1h]) > 0
          ) < 60 * 60
        labels: {severity: critical}
        annotations:
          summary: "Kafka removed events before {{ $labels.job }} read them"
          runbook: docs/operations/runbook.md#jobledgereventsexpired

      # The notifier passes over the same messages.
      - alert: JobledgerDeadLetters
        expr: |
          time() - max by (topic) (
            max_over_time(jobledger_consumer_last_dead_letter_timestamp_seconds{job!="jobledger-notify"}[1h]) > 0
          ) < 60 * 60
        labels: {severity: warning}
        annotations:
          summary: "Messages among the {{ $labels.topic }} became dead letters"
          runbook: docs/operations/runbook.md#jobledgerdeadletters

      - alert: JobledgerWebhookFailing
        expr: |
          increase(jobledger_notify_failed_attempts_total[15m]) > increase(jobledger_notify_delivered_total[15m])
          and jobledger_notify_waiting_notices > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most attempts at the webhook {{ $labels.endpoint }} fail"
          runbook: docs/operations/runbook.md#jobledgerwebhookfailing

      - alert: JobledgerWebhookBehind
        expr: jobledger_notify_waiting_notices > 1000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} notifications wait for the webhook {{ $labels.endpoint }}"
          runbook: docs/operations/runbook.md#jobledgerwebhookbehind

      - alert: JobledgerNoticesGivenUp
        expr: max_over_time(jobledger_notify_given_up_notices[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Notifications for the webhook {{ $labels.endpoint }} are given up: {{ $value }}"
          runbook: docs/operations/runbook.md#jobledgernoticesgivenup

      - alert: JobledgerSamplesExpired
        expr: |
          time() - max by (job) (
            max_over_time(jobledger_consumer_last_expiry_timestamp_seconds{topic="samples"}[1h]) > 0
          ) < 60 * 60
        labels: {severity: warning}
        annotations:
          summary: "Kafka removed samples before {{ $labels.job }} read them"
          runbook: docs/operations/runbook.md#jobledgersamplesexpired

  - name: jobledger-services
    rules:
      - alert: JobledgerServiceStuck
        expr: jobledger_service_healthy{job!="jobledger-node"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A loop of {{ $labels.job }} at {{ $labels.instance }} is stuck"
          runbook: docs/operations/runbook.md#jobledgerservicestuck

      # Each restart sets the lag back to 0, and may begin the other alerts' waits afresh.
      - alert: JobledgerServiceRestarting
        expr: changes(process_start_time_seconds{job=~"jobledger-.+", job!="jobledger-node"}[30m]) > 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} keeps restarting"
          runbook: docs/operations/runbook.md#jobledgerservicerestarting

  # One alert for all nodes. Each node must have been failing for the whole span, which `for` would not demand.
  - name: jobledger-nodes
    interval: 2m
    rules:
      # A node that was drained before it went had no jobs at its last scrape.
      - alert: JobledgerNodeAgentsDown
        expr: |
          count(
            up{job="jobledger-node"} == 0
            and max_over_time(up{job="jobledger-node"}[15m]) == 0
            and last_over_time(jobledger_node_jobs[6h]) > 0
          ) > 0.1 * count(last_over_time(jobledger_node_jobs[6h]) > 0)
        labels: {severity: warning}
        annotations:
          summary: "Agents that went away while their nodes had jobs: {{ $value }}"
          runbook: docs/operations/runbook.md#jobledgernodeagentsdown

      - alert: JobledgerNodeAgentsNotReady
        expr: |
          count(
            jobledger_service_ready{job="jobledger-node"} == 0
            and jobledger_service_ready{job="jobledger-node"} offset 30m == 0
            and max_over_time(jobledger_service_ready{job="jobledger-node"}[30m]) == 0
          )
        labels: {severity: warning}
        annotations:
          summary: "Agents that have not been ready for half an hour: {{ $value }}"
          runbook: docs/operations/runbook.md#jobledgernodeagentsnotready

      - alert: JobledgerSamplesDropped
        expr: count(time() - (max_over_time(jobledger_node_last_drop_timestamp_seconds[1h]) > 0) < 60 * 60)
        labels: {severity: warning}
        annotations:
          summary: "Nodes that dropped samples in the last hour: {{ $value }}"
          runbook: docs/operations/runbook.md#jobledgersamplesdropped
