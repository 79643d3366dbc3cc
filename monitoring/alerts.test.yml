# Run with `promtool test rules alerts.test.yml`. Series have one value a minute.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: JobdDown
    interval: 1m
    input_series:
      - series: 'up{job="jobd"}'
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: JobdDown, eval_time: 11m, exp_alerts: []}
      - alertname: JobdDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: page, job: jobd}
            exp_annotations: {summary: "jobd is not answering scrapes"}

  - name: JobdDown, when the target has been dropped
    interval: 1m
    input_series:
      - series: 'up{job="jobd"}'
        values: 1x9 stale
    alert_rule_test:
      - {alertname: JobdDown, eval_time: 11m, exp_alerts: []}
      - alertname: JobdDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: page, job: jobd}
            exp_annotations: {summary: "jobd is not answering scrapes"}

  - name: JobdStoreDown
    interval: 1m
    input_series:
      - series: 'jobd_store_up'
        values: 1x9 0x10
    alert_rule_test:
      - {alertname: JobdStoreDown, eval_time: 10m, exp_alerts: []}
      - alertname: JobdStoreDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "jobd cannot write its database, and refuses all changes"}

  - name: JobdJobsDirDown
    interval: 1m
    input_series:
      - series: 'jobd_jobs_dir_up'
        values: 1 0 0 1x6 0x4 1x5
    alert_rule_test:
      - {alertname: JobdJobsDirDown, eval_time: 2m, exp_alerts: []}
      - {alertname: JobdJobsDirDown, eval_time: 11m, exp_alerts: []}
      - alertname: JobdJobsDirDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "jobd cannot use jobs_dir, so jobs neither start nor end"}
      - {alertname: JobdJobsDirDown, eval_time: 15m, exp_alerts: []}

  - name: JobdUserFolderFailing
    interval: 1m
    input_series:
      - series: 'jobd_user_folders_failing'
        values: 0x9 1x19 0x5
    alert_rule_test:
      - {alertname: JobdUserFolderFailing, eval_time: 24m, exp_alerts: []}
      - alertname: JobdUserFolderFailing
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "A user's own folder in jobs_dir cannot be used"}
      - {alertname: JobdUserFolderFailing, eval_time: 30m, exp_alerts: []}

  - name: JobdBackendDown
    interval: 1m
    input_series:
      - series: 'jobd_backend_up{backend="hpc"}'
        values: 1 0 0 0 1x5 0x10
      - series: 'jobd_backend_up{backend="here"}'
        values: 1x20
    alert_rule_test:
      - {alertname: JobdBackendDown, eval_time: 14m, exp_alerts: []}
      - alertname: JobdBackendDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: page, backend: hpc}
            exp_annotations: {summary: "Backend hpc cannot be listed"}

  - name: JobdListingStale
    interval: 1m
    input_series:
      - series: 'jobd_backend_listing_age_seconds{backend="hpc"}'
        values: 0+60x30
      - series: 'jobd_backend_up{backend="hpc"}'
        values: 1x30
      - series: 'jobd_backend_listing_age_seconds{backend="down"}'
        values: 0+60x30
      - series: 'jobd_backend_up{backend="down"}'
        values: 0x30
    alert_rule_test:
      - {alertname: JobdListingStale, eval_time: 20m, exp_alerts: []}
      - alertname: JobdListingStale
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: page, backend: hpc}
            exp_annotations: {summary: "Backend hpc has given no listing for 15 minutes"}

  - name: JobdEndUnconfirmed
    interval: 1m
    input_series:
      - series: 'jobd_oldest_unconfirmed_seconds{backend="hpc"}'
        values: 0+60x30
      - series: 'jobd_backend_up{backend="hpc"}'
        values: 1x30
      - series: 'jobd_oldest_unconfirmed_seconds{backend="down"}'
        values: 0+60x30
      - series: 'jobd_backend_up{backend="down"}'
        values: 0x30
    alert_rule_test:
      - {alertname: JobdEndUnconfirmed, eval_time: 20m, exp_alerts: []}
      - alertname: JobdEndUnconfirmed
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: ticket, backend: hpc}
            exp_annotations: {summary: "A job on hpc is not confirmed gone after 15 minutes"}

  - name: JobdJobsBlocked
    interval: 1m
    input_series:
      - series: 'jobd_jobs{backend="hpc",state="blocked"}'
        values: 2x70
      - series: 'jobd_jobs{backend="hpc",state="queued"}'
        values: 9x70
    alert_rule_test:
      - {alertname: JobdJobsBlocked, eval_time: 59m, exp_alerts: []}
      - alertname: JobdJobsBlocked
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: ticket, backend: hpc, state: blocked}
            exp_annotations: {summary: "Backend hpc has parked jobs"}

  - name: JobdJobsLost
    interval: 1m
    input_series:
      - series: 'jobd_endings_total{backend="hpc",state="failed",reason="lost"}'
        values: 0x19 10x20
      - series: 'jobd_endings_total{backend="hpc",state="failed",reason="exit"}'
        values: 0+50x40
    alert_rule_test:
      - {alertname: JobdJobsLost, eval_time: 19m, exp_alerts: []}
      - alertname: JobdJobsLost
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: ticket, backend: hpc}
            exp_annotations: {summary: "Backend hpc is losing or rejecting jobs"}

  - name: JobdBackendLeftDrained
    interval: 1m
    input_series:
      - series: 'jobd_backend_drained{backend="hpc"}'
        values: 1x730
    alert_rule_test:
      - {alertname: JobdBackendLeftDrained, eval_time: 11h, exp_alerts: []}
      - alertname: JobdBackendLeftDrained
        eval_time: 721m
        exp_alerts:
          - exp_labels: {severity: ticket, backend: hpc}
            exp_annotations: {summary: "Backend hpc has been held back for 12 hours"}

  - name: JobdBatchCommandsSlow
    interval: 1m
    input_series:
      - series: 'jobd_batch_command_seconds_sum{backend="hpc",command="squeue"}'
        values: 0+1x19 50+30x40
      - series: 'jobd_batch_command_seconds_count{backend="hpc",command="squeue"}'
        values: 0+1x60
    alert_rule_test:
      - {alertname: JobdBatchCommandsSlow, eval_time: 30m, exp_alerts: []}
      - alertname: JobdBatchCommandsSlow
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: ticket, backend: hpc, command: squeue}
            exp_annotations: {summary: "squeue is slow on hpc"}

  - name: JobdCleanupFailing
    interval: 1m
    input_series:
      - series: 'jobd_workdir_removal_failures_total'
        values: 0+1x130
      - series: 'jobd_workdirs_removing'
        values: 1x130
    alert_rule_test:
      - {alertname: JobdCleanupFailing, eval_time: 110m, exp_alerts: []}
      - alertname: JobdCleanupFailing
        eval_time: 125m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "Working directories are not being deleted"}

  - name: JobdCommitsSlow
    interval: 1m
    input_series:
      - series: 'jobd_commit_seconds_sum'
        values: 0+0.1x19 20+20x30
      - series: 'jobd_commit_seconds_count'
        values: 0+10x50
    alert_rule_test:
      - {alertname: JobdCommitsSlow, eval_time: 25m, exp_alerts: []}
      - alertname: JobdCommitsSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "jobd's database is slow to write"}

  - name: JobdLoopLagging
    interval: 1m
    input_series:
      - series: 'jobd_loop_lag_seconds_bucket{le="1.0"}'
        values: 0+60x19 1140x30
      - series: 'jobd_loop_lag_seconds_bucket{le="5.0"}'
        values: 0+60x50
      - series: 'jobd_loop_lag_seconds_bucket{le="+Inf"}'
        values: 0+60x50
    alert_rule_test:
      - {alertname: JobdLoopLagging, eval_time: 25m, exp_alerts: []}
      - alertname: JobdLoopLagging
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "jobd is falling behind"}

  - name: JobdHookFailing
    interval: 1m
    input_series:
      - series: 'jobd_hook_runs_total{event="submit",result="error"}'
        values: 0 1x18 2+1x30
      - series: 'jobd_hook_runs_total{event="submit",result="rejected"}'
        values: 0+5x50
    alert_rule_test:
      - {alertname: JobdHookFailing, eval_time: 18m, exp_alerts: []}
      - alertname: JobdHookFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: page, event: submit}
            exp_annotations: {summary: "A submit hook keeps crashing or timing out"}
