executor: cluster-generic
cluster-generic-submit-cmd: jobd-snakemake-submit
cluster-generic-status-cmd: jobd-snakemake-status
cluster-generic-cancel-cmd: jobd-snakemake-cancel
cluster-generic-cancel-nargs: 1000
jobs: 500
# The daemon answers from its store, so asking often costs the batch system nothing.
seconds-between-status-checks: 2
latency-wait: 60
