"""What released formats wrote, and the program that wrote it."""
