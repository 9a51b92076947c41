# The study of paper-study.yaml, reduced to what two CPU cores can run. docs/study.md has its results.
#   CRACKSYS_TEST_DATA=/path/to/data cracksys run jobs/paper-study-reduced.yaml
job: study
out: study
crops:
  - ${CRACKSYS_TEST_DATA}/metu
  - ${CRACKSYS_TEST_DATA}/sdnet-tiles
polygons: ${CRACKSYS_TEST_DATA}/crack-seg
group_pattern: 'sdnet-tiles/\w+/(.+)_\d+\.jpg'
epochs: 4
epoch_size: 512
input_px: 64
