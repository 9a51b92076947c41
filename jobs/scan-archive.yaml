# Scan an archive on the cluster's GPUs. Resubmit it to resume, or to scan new and changed photos.
#   cracksys submit jobs/scan-archive.yaml
# Every option of `cracksys scan --help` is a setting here.
job: scan
source: s3://my-archive/photos
out: s3://my-results/survey

device: cuda          # never fall back to CPUs
wait_for_gpus: 1800   # seconds to wait for the cluster to scale up from zero GPUs

# model: s3://my-results/models/ours
# path_pattern: "{bridge_id}/{date}/{element}/*"
# manifest: s3://my-archive/manifest.csv
# inventory: s3://my-inventory/my-archive/daily/2026-01-01T01-00Z/manifest.json
