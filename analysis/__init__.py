"""Questions across jobs and time: the fleet, usage, comparisons and advice."""
