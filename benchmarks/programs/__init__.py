"""The programs whose bill is counted. They run, and are edited, in a copy of this folder."""
