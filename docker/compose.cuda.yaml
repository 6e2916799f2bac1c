# One worker with all of the host's GPUs:  docker compose -f compose.yaml -f compose.cuda.yaml up --build
services:
  worker:
    build: {target: cuda}
    deploy:
      replicas: 1
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
