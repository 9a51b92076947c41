"""Reading, writing and listing files in local directories and on S3."""
