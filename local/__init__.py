"""The pipeline on this machine, and stand-ins for Pub/Sub and Cloud Monitoring on loopback."""
