"""What the command and the pytest plugin do."""
