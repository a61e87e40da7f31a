"""Alert rules and a Grafana dashboard for `/metrics`, made from Cloud Monitoring's definitions.

`python -m goodstream.deploy.prometheus` rewrites `alerts.yml` and `grafana.json`.
"""
