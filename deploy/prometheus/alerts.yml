groups:
  - name: fairgate
    rules:
      - alert: FairgateDown
        expr: up{job="fairgate"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The API or its database does not answer, or the scrape's token has ended.

      - alert: FairgateSchedulerStalled
        expr: fairgate_scheduler_last_pass_age_seconds > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No job can start. Check the scheduler, the worker, beat and Redis.

      - alert: FairgateSchedulerSlow
        expr: fairgate_scheduler_last_pass_duration_seconds > 10
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Passes take over 10 s, and jobs start late.

      - alert: FairgateNodesDown
        expr: fairgate_nodes{state="down"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Nodes down: {{ $value }}. See `fairgate nodes --state down`."

      - alert: FairgateJobsNotStarting
        expr: fairgate_oldest_starting_job_age_seconds > 120
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: A job was placed, and its agent has not started it.

      - alert: FairgateAttemptsLost
        expr: increase(fairgate_attempts_lost_total[1h]) > 10
        labels: { severity: warning }
        annotations:
          summary: Nodes have lost over 10 attempts in an hour.

      - alert: FairgateLedgerBehind
        expr: fairgate_ledger_lag_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Ended jobs are not being charged. Check the worker's log.

      - alert: FairgateSlurmUnread
        expr: fairgate_slurm_age_seconds > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Slurm's queue is not being read. See `fairgate slurm`.

      - alert: FairgateDataFolderFull
        expr: fairgate_data_free_bytes < 5 * 2^30
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The data folder has under 5 GiB left for job output.
