"""What is stored: results as bytes, and the entry around them."""
