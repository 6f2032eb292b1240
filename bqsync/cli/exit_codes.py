"""The exit codes of every command."""

from bqsync.model.proof import Verdict

DONE = 0
FAILED = 1
BAD_USAGE = 2
DIFFERENT = 3

OF_VERDICT = {Verdict.EQUAL: DONE, Verdict.NOT_CHECKED: FAILED, Verdict.DIFFERENT: DIFFERENT}
