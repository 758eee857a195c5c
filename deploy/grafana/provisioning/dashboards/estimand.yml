apiVersion: 1
providers:
  - name: Estimand
    type: file
    options: {path: /etc/grafana/dashboards}
