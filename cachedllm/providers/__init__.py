"""All that is known about particular libraries. None of them is imported for it."""
