"""The report, compare and export commands, which convert the tables of a scan to pages and files."""
