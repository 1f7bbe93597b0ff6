# The whole pipeline on one machine, with no passwords, so every port is bound to loopback. See docs/start/pipeline.md.
#   docker compose up --detach                   # for producers on this machine
#   docker compose --profile demo up --detach    # with a small HTCondor pool that fills the dashboards
name: jobledger

x-server: &server
  restart: unless-stopped
  logging:
    driver: local

x-jobledger: &jobledger
  <<: *server
  build:
    context: .
    target: jobledger
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  mem_limit: 1g
  stop_grace_period: 1m
  depends_on:
    setup: {condition: service_completed_successfully}

x-environment: &environment
  JOBLEDGER_CONFIG: /etc/jobledger/jobledger.toml
  JOBLEDGER_KAFKA_BOOTSTRAP_SERVERS: kafka:19092
  JOBLEDGER_ELASTICSEARCH_URL: http://elasticsearch:9200

x-settings: &settings ./deploy/compose:/etc/jobledger:ro,z

x-check: &check
  interval: 15s
  timeout: 15s
  retries: 4
  start_period: 5m

x-ready: &ready
  <<: *check
  test: [CMD, jobledger-ready]

x-demo: &demo
  profiles: [demo]
  build:
    context: .
    target: demo

services:
  kafka:
    <<: *server
    image: apache/kafka:4.3.1
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_HEAP_OPTS: -Xmx512m
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *check
      interval: 30s
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]

  elasticsearch:
    <<: *server
    image: elasticsearch:8.19.20
    ports: ["127.0.0.1:9200:9200"]
    environment:
      discovery.type: single-node
      xpack.security.enabled: "false"
      ES_JAVA_OPTS: -Xms1g -Xmx1g
    volumes: ["elasticsearch:/usr/share/elasticsearch/data"]
    healthcheck:
      <<: *check
      test: [CMD, curl, -fsS, "http://localhost:9200/_cluster/health?wait_for_status=yellow&timeout=10s"]

  kibana:
    <<: *server
    image: kibana:8.19.20
    ports: ["127.0.0.1:5601:5601"]
    environment:
      ELASTICSEARCH_HOSTS: http://elasticsearch:9200
    volumes: ["kibana:/usr/share/kibana/data"]
    depends_on:
      elasticsearch: {condition: service_healthy}
    healthcheck:
      <<: *check
      test: [CMD, curl, -fsS, -o, /dev/null, "http://localhost:5601/api/status"]

  prometheus:
    <<: *server
    image: prom/prometheus:v3.13.2
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro,z", "prometheus:/prometheus"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://localhost:9090/-/ready"]

  setup:
    <<: *jobledger
    command: [setup]
    restart: "no"
    environment:
      <<: *environment
      JOBLEDGER_KIBANA_URL: http://kibana:5601
    volumes: [*settings]
    depends_on:
      kafka: {condition: service_healthy}
      elasticsearch: {condition: service_healthy}
      kibana: {condition: service_healthy}

  consume:
    <<: *jobledger
    command: [consume]
    environment:
      <<: *environment
      JOBLEDGER_METRICS_LISTEN: 0.0.0.0:9712
    volumes: [*settings]
    healthcheck: *ready

  notify:
    <<: *jobledger
    command: [notify]
    environment:
      <<: *environment
      JOBLEDGER_METRICS_LISTEN: 0.0.0.0:9715
    volumes: [*settings, "outbox:/var/lib/jobledger"]
    healthcheck: *ready

  # `docker compose exec serve cat token` prints the token for http://localhost:9710/?token=TOKEN.
  serve:
    <<: *jobledger
    command: [serve]
    ports: ["127.0.0.1:9710:9710"]
    environment:
      <<: *environment
      JOBLEDGER_WEB_LISTEN: 0.0.0.0:9710
      JOBLEDGER_WEB_TOKEN_FILE: /var/lib/jobledger/token
      JOBLEDGER_METRICS_LISTEN: 0.0.0.0:9717
    volumes: [*settings, "site:/var/lib/jobledger"]
    healthcheck: *ready

  # For your own pool: JOBLEDGER_COLLECTOR_ADDRESS=cm.example.org docker compose --profile collector up --detach
  collector:
    <<: *jobledger
    profiles: [collector]
    command: [produce, collector]
    environment:
      <<: *environment
      JOBLEDGER_COLLECTOR_ADDRESS: ${JOBLEDGER_COLLECTOR_ADDRESS:-}
      JOBLEDGER_METRICS_LISTEN: 0.0.0.0:9718
      JOBLEDGER_STATE_DIR: /tmp/jobledger
    volumes: [*settings]
    healthcheck: *ready

  # It runs as root, as HTCondor does to start each job as its owner.
  demo-pool:
    <<: [*demo, *server]
    hostname: demo-pool
    init: true
    entrypoint: [python3, /opt/demo/pool.py]
    stop_grace_period: 1m
    volumes: ["demo-spool:/var/spool/condor", "demo-log:/var/log/condor", "demo-socket:/run/jobledger"]
    depends_on:
      setup: {condition: service_completed_successfully}
    healthcheck:
      <<: *check
      test: [CMD, condor_q, -totals]

  demo-producer:
    <<: [*demo, *jobledger]
    command: [produce, schedd]
    user: condor
    network_mode: service:demo-pool
    environment:
      <<: *environment
      JOBLEDGER_METRICS_LISTEN: 0.0.0.0:9711
      JOBLEDGER_STATE_DIR: /var/lib/jobledger-schedd
    volumes: [*settings, "demo-spool:/var/spool/condor:ro", "demo-checkpoint:/var/lib/jobledger-schedd"]
    depends_on:
      demo-pool: {condition: service_healthy, restart: true}
    healthcheck: *ready

  demo-collector:
    <<: [*demo, *jobledger]
    command: [produce, collector]
    user: jobledger
    network_mode: service:demo-pool
    environment:
      <<: *environment
      JOBLEDGER_METRICS_LISTEN: 0.0.0.0:9718
      JOBLEDGER_STATE_DIR: /tmp/jobledger
      JOBLEDGER_COLLECTOR_INTERVAL_SECONDS: 30
      JOBLEDGER_COLLECTOR_WARM_UP_SECONDS: 20
    volumes: [*settings]
    depends_on:
      demo-pool: {condition: service_healthy, restart: true}
    healthcheck: *ready

  demo-agent:
    <<: [*demo, *jobledger]
    command: [produce, node]
    user: jobledger
    # It reads the jobs' processes, and asks their startd.
    pid: service:demo-pool
    network_mode: service:demo-pool
    init: false
    environment:
      <<: *environment
      JOBLEDGER_METRICS_LISTEN: 0.0.0.0:9714
      JOBLEDGER_NODE_INTERVAL_SECONDS: 5
      JOBLEDGER_NODE_STALL_SECONDS: 20
    volumes:
      - *settings
      - demo-log:/var/log/condor:ro
      - demo-socket:/run/jobledger
      - demo-samples:/var/lib/jobledger
    depends_on:
      demo-pool: {condition: service_healthy, restart: true}
    healthcheck: *ready

volumes:
  kafka:
  elasticsearch:
  kibana:
  prometheus:
  outbox:
  site:
  demo-spool:
  demo-log:
  demo-socket:
  demo-checkpoint:
  demo-samples:
