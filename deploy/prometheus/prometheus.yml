# For docker-compose.yml. For a site, deploy/ansible/prometheus.yml writes the scrape jobs from the inventory.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: jobledger-consume
    static_configs:
      - targets: ["consume:9712"]
  - job_name: jobledger-notify
    static_configs:
      - targets: ["notify:9715"]
  - job_name: jobledger-serve
    static_configs:
      - targets: ["serve:9717"]
  # Found by name, so that without the demo profile there is no target that would seem to be down.
  - job_name: jobledger-schedd
    dns_sd_configs:
      - {names: [demo-pool], type: A, port: 9711}
  - job_name: jobledger-node
    dns_sd_configs:
      - {names: [demo-pool], type: A, port: 9714}
  - job_name: jobledger-collector
    dns_sd_configs:
      - {names: [demo-pool, collector], type: A, port: 9718}
