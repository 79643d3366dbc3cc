# docs/monitoring.md says what to do about each alert. The scrape job must be called jobd.
groups:
  - name: jobd
    rules:
      - alert: JobdDown
        expr: up{job="jobd"} == 0 or absent(up{job="jobd"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "jobd is not answering scrapes"

      - alert: JobdStoreDown
        expr: jobd_store_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "jobd cannot write its database, and refuses all changes"

      - alert: JobdJobsDirDown
        expr: jobd_jobs_dir_up == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "jobd cannot use jobs_dir, so jobs neither start nor end"

      - alert: JobdUserFolderFailing
        expr: jobd_user_folders_failing > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "A user's own folder in jobs_dir cannot be used"

      - alert: JobdBackendDown
        expr: jobd_backend_up == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Backend {{ $labels.backend }} cannot be listed"

      - alert: JobdListingStale
        expr: jobd_backend_listing_age_seconds > 900 and jobd_backend_up == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Backend {{ $labels.backend }} has given no listing for 15 minutes"

      - alert: JobdEndUnconfirmed
        expr: jobd_oldest_unconfirmed_seconds > 900 and jobd_backend_up == 1
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "A job on {{ $labels.backend }} is not confirmed gone after 15 minutes"

      - alert: JobdJobsBlocked
        expr: jobd_jobs{state="blocked"} > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "Backend {{ $labels.backend }} has parked jobs"

      - alert: JobdJobsLost
        expr: >-
          sum without (state, reason)
          (increase(jobd_endings_total{reason=~"lost|node-failure|rejected"}[30m])) > 5
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Backend {{ $labels.backend }} is losing or rejecting jobs"

      - alert: JobdBackendLeftDrained
        expr: jobd_backend_drained == 1
        for: 12h
        labels: {severity: ticket}
        annotations:
          summary: "Backend {{ $labels.backend }} has been held back for 12 hours"

      - alert: JobdBatchCommandsSlow
        expr: >-
          rate(jobd_batch_command_seconds_sum[10m]) / rate(jobd_batch_command_seconds_count[10m]) > 10
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.command }} is slow on {{ $labels.backend }}"

      - alert: JobdCleanupFailing
        expr: increase(jobd_workdir_removal_failures_total[1h]) > 0 and jobd_workdirs_removing > 0
        for: 2h
        labels: {severity: ticket}
        annotations:
          summary: "Working directories are not being deleted"

      - alert: JobdCommitsSlow
        expr: rate(jobd_commit_seconds_sum[5m]) / rate(jobd_commit_seconds_count[5m]) > 0.5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "jobd's database is slow to write"

      - alert: JobdLoopLagging
        expr: histogram_quantile(0.9, rate(jobd_loop_lag_seconds_bucket[5m])) > 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "jobd is falling behind"

      - alert: JobdHookFailing
        expr: >-
          sum without (result)
          (increase(jobd_hook_runs_total{result=~"error|timeout"}[10m])) > 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: "A {{ $labels.event }} hook keeps crashing or timing out"
