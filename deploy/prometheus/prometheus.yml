# start.sh fills in the names in capitals, and puts the key beside the result.
global:
  scrape_interval: 15s

scrape_configs:
  # Each replica has counters of its own.
  - job_name: estimand
    authorization: {credentials_file: estimand.key}
    dns_sd_configs: [{names: [MONITORED_SERVICE], type: A, port: 8000}]

  # Any replica has every estimate, so each model is scraped once.
  - job_name: fleets
    authorization: {credentials_file: estimand.key}
    static_configs: [{targets: [MONITORED_MODELS]}]
    relabel_configs:
      - {source_labels: [__address__], target_label: instance}
      - {source_labels: [__address__], target_label: __metrics_path__, replacement: /v1/models/$1/metrics}
      - {target_label: __address__, replacement: "MONITORED_SERVICE:8000"}
