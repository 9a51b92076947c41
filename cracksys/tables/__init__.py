"""The output of a scan: table schemas, shards, summaries and queries."""
