from pathlib import Path

from goodstream.deploy.prometheus.grafana import dashboard_json
from goodstream.deploy.prometheus.rules import rules_yaml

Path(__file__).with_name("alerts.yml").write_text(rules_yaml())
Path(__file__).with_name("grafana.json").write_text(dashboard_json())
