"""What is in the bucket, and what follows from it: advice, the fleet and the metrics."""
