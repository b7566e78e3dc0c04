global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# The targets are those of the systemd units, on this machine.
scrape_configs:
  - job_name: swarmflow-server
    static_configs:
      - targets: ["127.0.0.1:9433", "127.0.0.1:9434"]
  - job_name: swarmflow-worker
    static_configs:
      - targets: ["127.0.0.1:9435"]
