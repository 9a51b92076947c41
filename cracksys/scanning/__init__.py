"""The scan command. Start at `job.run_scan`."""
