# The published network on the bundled model's data, reduced to what two CPU cores can train. It is the baseline in
# docs/model-card.md.
#   CRACKSYS_TEST_DATA=/path/to/data cracksys run jobs/paper-model-reduced.yaml
job: train
out: paper-model
data:
  - ${CRACKSYS_TEST_DATA}/sdnet-tiles
  - ${CRACKSYS_TEST_DATA}/metu
  - ${CRACKSYS_TEST_DATA}/crack-seg
clean:
  - ${CRACKSYS_TEST_DATA}/street-clutter
# The last 40 street photos by name are for evaluation only.
exclude: 'street-clutter/IMG_(20180724_12(1[4-9]|[2-9])|2018072[5-9]|201808)'
group_pattern: 'sdnet-tiles/\w+/(.+)_\d+\.jpg'
arch: paper
frozen_blocks: 3
validation_share: 0.01
epochs: 1
epoch_size: 768
