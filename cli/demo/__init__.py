"""What `goodstream demo` runs."""
