# The published study in full, for GPUs. docs/study.md describes the runs. `submit` expands the variables.
#   CRACKSYS_TEST_DATA=s3://my-archive/public-data cracksys submit jobs/paper-study.yaml
job: study
out: s3://my-results/study
crops:
  - ${CRACKSYS_TEST_DATA}/metu
  - ${CRACKSYS_TEST_DATA}/sdnet-tiles
polygons: ${CRACKSYS_TEST_DATA}/crack-seg
group_pattern: 'sdnet-tiles/\w+/(.+)_\d+\.jpg'
epochs: 100
device: cuda
wait_for_gpus: 1800
