"""What ran, in which segments, and why."""
