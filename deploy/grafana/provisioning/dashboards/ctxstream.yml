apiVersion: 1
providers:
  - name: ctxstream
    type: file
    options:
      path: /etc/grafana/dashboards
