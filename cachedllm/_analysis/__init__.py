"""From a function to all that it depends on. The entry point is `finder.find_dependencies`."""
