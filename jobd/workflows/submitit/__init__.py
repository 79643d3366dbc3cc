"""The submitit cluster named `jobd`.

submitit loads `executor` and `environment` in every program and job, whatever its cluster, so those
two import the client only when it is used.
"""
