"""What is in the bucket, and what follows from it: advice, the fleet, usage and the metrics.

Only the names below are public. docs/usage.md shows them at work.
"""

from goodstream.results.api import Jobs
from goodstream.storage.bucket import BucketError

__all__ = ["BucketError", "Jobs"]
