"""Embedded stand-ins for Pub/Sub and Cloud Monitoring, on loopback."""
