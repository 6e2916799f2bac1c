# A Ray head, its workers, and MLflow on PostgreSQL. The two secrets go in docker/.env: see docs/docker.md.
name: nerdist

x-nerdist: &nerdist
  build: {context: .., dockerfile: docker/Dockerfile, target: cpu}
  init: true

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 2s
      retries: 30

  mlflow:
    <<: *nerdist
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
      - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
      - --artifacts-destination=/artifacts
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    volumes: [artifacts:/artifacts]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]
      interval: 5s
      retries: 30
    depends_on:
      postgres: {condition: service_healthy}

  head:
    <<: *nerdist
    command: [ray, start, --block, --head, --port=6379, --num-cpus=0, --dashboard-host=0.0.0.0]
    environment:
      RAY_ADDRESS: auto
      RAY_AUTH_MODE: token
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in docker/.env}
      MLFLOW_TRACKING_URI: http://mlflow:5000
    ports: ["127.0.0.1:8265:8265"]
    volumes:
      - storage:/storage
      - ../data:/home/nerdist/data:ro
      - ../tune:/home/nerdist/tune:ro
    shm_size: 4gb
    healthcheck:
      test: [CMD, ray, health-check, --address=127.0.0.1:6379]
      interval: 10s
      retries: 30
    depends_on:
      mlflow: {condition: service_healthy}

  worker:
    <<: *nerdist
    command: [ray, start, --block, --address=head:6379, "--num-cpus=${WORKER_CPUS:-2}"]
    environment:
      RAY_AUTH_MODE: token
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in docker/.env}
    shm_size: 4gb
    restart: on-failure
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      head: {condition: service_healthy}

volumes:
  postgres:
  artifacts:
  storage:
