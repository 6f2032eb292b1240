"""Watch a sandbox for any moment at which a table has rows but lacks its protection."""

from bqsync.model.objects import key_of
from bqsync.model.schema import policy_tags
from tests.support.site import LEDGER


class ExposureWatch:
    """After every call and job, each table of `dataset` that holds rows must be protected.

    Staging tables may name columns differently, so tags are compared as a set. `checked` holds
    the tables that were seen with rows, to show that the watch had something to look at.
    """

    def __init__(self, sandbox, dataset, *, keys=None, tags=(), row_policy=False):
        self._sandbox, self._dataset = sandbox, dataset
        self._keys, self._tags, self._row_policy = keys, set(tags), row_policy
        self.checked, self.exposures = set(), []
        sandbox.after_call.append(self._look)
        sandbox.after_job.append(self._look)

    def _look(self, moment):
        for name in filter(self._sandbox.row_count, self._sandbox.tables(self._dataset)):
            if name.endswith(LEDGER):
                continue
            self.checked.add(name)
            self.exposures += [(name, lack, moment) for lack in self._lacks(name)]

    def _lacks(self, name):
        table = self._sandbox.table(name)
        if self._keys and key_of(table) not in self._keys:
            yield "its key"
        yield from self._tags - set(policy_tags(table["schema"]["fields"]).values())
        if self._row_policy and not self._sandbox.row_policies(name):
            yield "a row policy"
