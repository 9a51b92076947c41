# Fine-tune the bundled model on your own labels. Resubmit it to resume.
#   cracksys submit jobs/fine-tune.yaml
# Every option of `cracksys train --help` is a setting here.
job: train
data:
  - s3://my-archive/labels
out: s3://my-results/models/ours
init: bundled
epochs: 10

workers: 2            # one GPU each; training continues with fewer workers if a node is lost
batch_size: 64        # summed over all workers
device: cuda
wait_for_gpus: 1800

# group_pattern: 'labels/images/([^/]+)/'   # keeps all photos of a bridge in one split
