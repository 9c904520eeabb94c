"""Everything that a worker has once for each relay."""
