"""A check of a deployment from outside: a synthetic job goes in, and both sinks are read."""
