"""Where predictions go: tables, and folders sorted by label."""
