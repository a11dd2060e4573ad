"""What a store holds, and the rules for reading, writing and listing it."""
