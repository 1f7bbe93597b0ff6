---
jobledger_schedd_settings:
  kafka:
    properties: {sasl.username: jobledger-producer, sasl.password_file: kafka-password}
jobledger_schedd_secrets:
  kafka-password: "{{ vault_kafka_producer }}"

# See "HTCondor" in docs/operations/doctor.md.
jobledger_schedd_htcondor:
  MAX_JOB_QUEUE_LOG_ROTATIONS: 5
  SCHEDD_JOB_QUEUE_LOG_FLUSH_DELAY: 1
  IMMUTABLE_JOB_ATTRS: $(IMMUTABLE_JOB_ATTRS) GlobalJobId QDate
  JOB_TRANSFORM_NAMES: $(JOB_TRANSFORM_NAMES) JobledgerQDate
  JOB_TRANSFORM_JobledgerQDate: EVALSET QDate time()
  # Only for HTCondor 23 or older, if `jobledger doctor` asks for it.
  # SEC_FS_ENFORCE_CHANNEL_BINDING: false
