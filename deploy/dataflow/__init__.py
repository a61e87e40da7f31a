"""Submitting the graph to Dataflow. See docs/service/deploy.md."""
