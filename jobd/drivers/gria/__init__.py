"""Hosting plugins that have the shape of GRIA's RM Connector.

The `driver` lives in the plugin's worker. The job owner's agent runs `in_job_dir` in the job's
directory, and there each of the `calls` gets a process in which the `api` can be imported.
"""
