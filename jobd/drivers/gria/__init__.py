"""Hosting plugins that have the shape of GRIA's RM Connector.

The `driver` lives in the plugin's worker. It has the job owner's agent make `visits` to the job's
directory, and there each of the `calls` gets a process in which the `api` can be imported.
"""
