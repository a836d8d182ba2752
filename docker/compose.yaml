# A scheduler runs whatever it is sent, so every port is published on loopback only.
# 0.0.0.0 below is a container's own interface, on the private network of these services.
name: dlinear

x-service: &service
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["data:/data"]

x-after-scheduler: &after-scheduler
  depends_on:
    scheduler:
      condition: service_healthy

services:
  scheduler:
    <<: *service
    command: dask scheduler --host 0.0.0.0 --port 8786 --dashboard-address 0.0.0.0:8787
    ports: ["127.0.0.1:8786:8786", "127.0.0.1:8787:8787"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8787/health")
      interval: 5s
      start_period: 30s

  worker:
    <<: [*service, *after-scheduler]
    # The interface gives each replica an address of its own, which the others can reach.
    command: >-
      dask worker tcp://scheduler:8786 --interface eth0
      --nthreads 1 --memory-limit ${WORKER_MEMORY:-1GB}
      --no-dashboard --dashboard-address 127.0.0.1:0
    restart: on-failure
    deploy:
      replicas: 2

  notebook:
    <<: [*service, *after-scheduler]
    # JupyterLab makes a new token at each start: docker compose exec notebook jupyter server list
    command: jupyter lab --no-browser --ip 0.0.0.0 --port 8888
    environment:
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    ports: ["127.0.0.1:8888:8888"]

volumes:
  data:
