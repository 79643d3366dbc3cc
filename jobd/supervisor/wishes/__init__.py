"""What people ask of jobs and backends."""
