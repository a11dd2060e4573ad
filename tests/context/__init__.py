"""Many callers at once, and blocks across threads, tasks and processes."""
