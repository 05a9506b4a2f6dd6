# promtool test rules alerts.test.yml
# Each alert is quiet just before it is due, and fires just after. Samples are a minute apart.
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="fairgate"}', values: 1x9 0x30 }
    alert_rule_test:
      - { alertname: FairgateDown, eval_time: 11m, exp_alerts: [] }
      - alertname: FairgateDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: critical, job: fairgate }
            exp_annotations:
              summary: The API or its database does not answer, or the scrape's token has ended.

  - interval: 1m
    input_series:
      - { series: 'fairgate_scheduler_last_pass_age_seconds', values: 5x9 65+60x30 }
    alert_rule_test:
      - { alertname: FairgateSchedulerStalled, eval_time: 11m, exp_alerts: [] }
      - alertname: FairgateSchedulerStalled
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No job can start. Check the scheduler, the worker, beat and Redis.

  - interval: 1m
    input_series:
      - { series: 'fairgate_scheduler_last_pass_duration_seconds', values: 0.2x9 12x30 }
    alert_rule_test:
      - { alertname: FairgateSchedulerSlow, eval_time: 24m, exp_alerts: [] }
      - alertname: FairgateSchedulerSlow
        eval_time: 26m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Passes take over 10 s, and jobs start late.

  - interval: 1m
    input_series:
      - { series: 'fairgate_nodes{state="down"}', values: 0x9 3x30 }
    alert_rule_test:
      - { alertname: FairgateNodesDown, eval_time: 19m, exp_alerts: [] }
      - alertname: FairgateNodesDown
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning, state: down }
            exp_annotations:
              summary: "Nodes down: 3. See `fairgate nodes --state down`."

  - interval: 1m
    input_series:
      - { series: 'fairgate_oldest_starting_job_age_seconds', values: 1x9 130+60x30 }
    alert_rule_test:
      - { alertname: FairgateJobsNotStarting, eval_time: 11m, exp_alerts: [] }
      - alertname: FairgateJobsNotStarting
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: A job was placed, and its agent has not started it.

  - interval: 1m
    input_series:
      - { series: 'fairgate_attempts_lost_total', values: 50x69 52x9 70x9 }
    alert_rule_test:
      - { alertname: FairgateAttemptsLost, eval_time: 75m, exp_alerts: [] }
      - alertname: FairgateAttemptsLost
        eval_time: 85m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Nodes have lost over 10 attempts in an hour.

  - interval: 1m
    input_series:
      - { series: 'fairgate_ledger_lag_seconds', values: 0x9 310+60x30 }
    alert_rule_test:
      - { alertname: FairgateLedgerBehind, eval_time: 14m, exp_alerts: [] }
      - alertname: FairgateLedgerBehind
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Ended jobs are not being charged. Check the worker's log.

  - interval: 1m
    input_series:
      - { series: 'fairgate_data_free_bytes', values: 6e9x9 5e9x30 }
    alert_rule_test:
      - { alertname: FairgateDataFolderFull, eval_time: 14m, exp_alerts: [] }
      - alertname: FairgateDataFolderFull
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The data folder has under 5 GiB left for job output.

  - interval: 1m
    input_series:
      - { series: 'fairgate_slurm_age_seconds', values: 3x9 310+60x30 }
    alert_rule_test:
      - { alertname: FairgateSlurmUnread, eval_time: 14m, exp_alerts: [] }
      - alertname: FairgateSlurmUnread
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Slurm's queue is not being read. See `fairgate slurm`.
