#!/bin/sh
# Runs `cracksys "$@"`, and resumes it after a failure. The image installs this script as `cracksys-retry`.
# Exit status 2 is final, because a rerun would fail in the same way.
#   CRACKSYS_RETRY_DELAY_S  seconds between attempts (default: 60)
set -u
max_attempts=4
attempt=1
while :; do
  cracksys "$@"
  status=$?
  if [ "$status" -eq 0 ] || [ "$status" -eq 2 ] || [ "$attempt" -ge "$max_attempts" ]; then
    exit "$status"
  fi
  echo "cracksys-retry: attempt $attempt of $max_attempts exited with status $status; resuming" >&2
  attempt=$((attempt + 1))
  sleep "${CRACKSYS_RETRY_DELAY_S:-60}"
done
