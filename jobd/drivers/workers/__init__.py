"""The `workers` driver: many jobs inside few allocations.

A worker is an ordinary job on another backend, whose script comes from `bundle`. On its node,
`worker` runs the local driver's pool. The daemon's `driver` and the worker write to each other
through `mail`. When to make a worker, and which gets a job, is for the supervisor to decide.
"""
