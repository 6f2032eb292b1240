"""What the process tells its caller."""

DONE = 0
FAILED = 1
BAD_USAGE = 2
DIFFERENT = 3
