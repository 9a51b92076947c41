# A trial cluster on one machine: a SeaweedFS S3 server, a Ray head and a CPU worker. docs/cluster.md has the steps.
# The three secrets come from environment variables, and the ports are published on loopback only.
name: cracksys

x-ray: &ray
  build:
    context: ..
    args:
      EXTRAS: train,cluster
      TORCH_INDEX: https://download.pytorch.org/whl/cpu
  image: cracksys:cpu
  shm_size: 2gb
  environment:
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?choose a user name for the S3 server}
    AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?choose a password for the S3 server}
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?choose a token for Ray}

services:
  s3:
    image: chrislusf/seaweedfs:4.18
    # Only the S3 gateway checks credentials, so the other components stay on the container's loopback interface.
    command: server -ip=127.0.0.1 -master.volumePreallocate=false -s3 -s3.ip.bind=0.0.0.0 -s3.port=9000 -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?}
      AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?}
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["seaweedfs:/data"]
  head:
    <<: *ray
    command: ray start --head --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0 --block
    ports: ["127.0.0.1:8265:8265"]
  worker:
    <<: *ray
    command: ray start --address=head:6379 --block
    depends_on: [head]
    restart: on-failure

volumes:
  seaweedfs:
