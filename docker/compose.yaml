# Apache Kafka, two workers and a simulated fleet.
#   STREAMDBN_HTTP_TOKEN=$(openssl rand -hex 16) docker compose -f docker/compose.yaml up --build
# In another terminal, get the token that the page at http://localhost:8066/ asks for, or use it with curl:
#   token=$(docker compose -f docker/compose.yaml exec -T worker-1 printenv STREAMDBN_HTTP_TOKEN)
#   curl -H "Authorization: Bearer $token" localhost:8066/entities/pump-01
name: streamdbn

x-streamdbn: &streamdbn
  build: {context: .., dockerfile: docker/Dockerfile}
  volumes: ["./worker.yaml:/etc/streamdbn/worker.yaml:ro", /var/tmp]
  read_only: true
  depends_on: {kafka: {condition: service_healthy}}
  cap_drop: [ALL]

x-worker: &worker
  <<: *streamdbn
  environment: [STREAMDBN_HTTP_TOKEN] # from the shell; there is no default, and a worker does not start without it
  restart: on-failure
  stop_grace_period: 30s

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  worker-1:
    <<: *worker
    hostname: worker-1
    ports: ["127.0.0.1:8066:8066"]

  worker-2:
    <<: *worker
    hostname: worker-2
    ports: ["127.0.0.1:8067:8066"]

  fleet:
    <<: *streamdbn
    command: [simulate, /etc/streamdbn/worker.yaml, --kafka]
    healthcheck: {disable: true}
