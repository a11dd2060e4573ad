"""What a code object says by itself."""
