"""The commands that set up and start a deployment."""
