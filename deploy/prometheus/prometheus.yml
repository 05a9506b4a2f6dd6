# Merge this into your own configuration. docs/operations.md says how to get the token.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fairgate
    scrape_interval: 30s
    scheme: https
    authorization:
      credentials_file: /etc/prometheus/fairgate.token
    # One target is enough: every API process gives the same answer.
    static_configs:
      - targets: ["fairgate.example.org"]
