# Three nodes on one machine, to try faults on. From this folder:
#   docker compose up --build --detach
#   docker compose run --rm tools elastic-ctl status
name: elastic-train

x-image: &image
  image: elastic-train:0.1.0
  # The service etcd builds it; no registry has it.
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-job: &job
  HOME: /tmp
  ELASTIC_ETCD: http://etcd:2379
  ELASTIC_JOB_ID: job
  ELASTIC_WORK_DIR: /work/job

services:
  # Agents fill an empty etcd in again, so it needs no volume.
  etcd:
    <<: *image
    build: {context: ../.., dockerfile: deploy/docker/cpu.Dockerfile}
    entrypoint: [etcd]
    command:
      - --data-dir=/tmp/etcd
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
      - --logger=zap
    restart: unless-stopped

  # No restart policy: Docker's cannot tell a crash from exit 3, which must not be restarted.
  agent:
    <<: *image
    # So that `docker compose down` stops the agents, which then save, before etcd.
    depends_on: [etcd]
    deploy: {replicas: 3}
    environment:
      <<: *job
      ELASTIC_JOB: /etc/elastic-train/job.json
      ELASTIC_NODES: ${ELASTIC_NODES:-2:8}
      # Each container sees all of the machine's cores, but has to share them.
      ELASTIC_THREADS: ${ELASTIC_THREADS:-1}
      ELASTIC_HTTP: 0.0.0.0:9400
    volumes:
      - work:/work
      - type: bind
        source: ${ELASTIC_JOB:-../../examples/fashion-mnist.json}
        target: /etc/elastic-train/job.json
        read_only: true
    # `docker compose port agent 9400` says where the dashboard is. Docker's port forwarding looks
    # like another machine, so the browser asks for a password, which is in job/.locks/http-token.
    ports: ["127.0.0.1::9400"]
    # --grace is 25 s, and the farewell takes a few more.
    stop_grace_period: 35s

  tools:
    <<: *image
    profiles: [tools]
    entrypoint: []
    command: [elastic-ctl, status]
    environment: *job
    volumes: [work:/work]

volumes:
  work:
