# Only a producer, on a host that has a schedd. Its settings are in /etc/jobledger. See docs/guides/deploy.md.
name: jobledger-schedd

services:
  producer:
    build:
      context: ..
      target: jobledger
    command: [produce, schedd]
    # The queue log is closed to every other account.
    user: ${CONDOR_UID:?set it to what id -u condor prints}:${CONDOR_GID:?set it to what id -g condor prints}
    # A resync asks the schedd at the address that it has on the host.
    network_mode: host
    environment:
      JOBLEDGER_CONFIG: /etc/jobledger/jobledger.toml
      JOBLEDGER_SCHEDD_QUEUE_LOG: ${CONDOR_SPOOL:?set it to what condor_config_val SPOOL prints}/job_queue.log
      JOBLEDGER_STATE_DIR: /var/lib/jobledger
      JOBLEDGER_METRICS_LISTEN: ${METRICS_LISTEN:-127.0.0.1:9711}
    volumes:
      # The folder, because a mounted file would stay the old one when the schedd replaces its log.
      - type: bind
        source: ${CONDOR_SPOOL:?}
        target: ${CONDOR_SPOOL:?}
        read_only: true
        bind: {create_host_path: false}
      - type: bind
        source: ${SETTINGS_FOLDER:-/etc/jobledger}
        target: /etc/jobledger
        read_only: true
        bind: {create_host_path: false}
      # A named volume would belong to the image's account, and not to condor.
      - type: bind
        source: ${STATE_FOLDER:-/var/lib/jobledger/schedd-main}
        target: /var/lib/jobledger
        bind: {create_host_path: false}
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    # Relabelling the spool for SELinux would shut the schedd out of it.
    security_opt: ["no-new-privileges:true", "label=disable"]
    mem_limit: 1g
    stop_grace_period: 1m
    logging:
      driver: local
    healthcheck:
      test: [CMD, jobledger-ready]
      interval: 30s
      timeout: 15s
      start_period: 5m
