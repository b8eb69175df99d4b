"""Writing to disk without losing anything: records, locks, staging, and the rule of ownership."""
