"""Submitting the graph to Dataflow. See docs/deploy.md."""
