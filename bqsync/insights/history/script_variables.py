"""Give each job of a script the variables that the script had set for its statement.

BigQuery runs each statement as a job of its own, and only the script's text says where a variable
got its value.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache

from bqsync.insights.history.jobs import HistoryJob
from bqsync.insights.tracing.normalize import names_in, normalize
from bqsync.insights.tracing.scripts import Trace
from bqsync.insights.tracing.statements import TempTable
from bqsync.model.names import ObjectName

# These bound memory.
_SCRIPTS_KEPT = 2_000
_JOBS_WAITING = 10_000
_TRACES_KEPT = 200

_ScriptKey = tuple[str, str]


class ScriptVariables:
    """Remembers the scripts in a stream of jobs, and traces one only when a variable is needed."""

    def __init__(self, trace: Callable[[str, str, tuple[str, str] | None], Trace]) -> None:
        """`trace` takes a script's text, project and default dataset."""
        self._scripts: OrderedDict[_ScriptKey, HistoryJob] = OrderedDict()
        self._traced = lru_cache(_TRACES_KEPT)(
            lambda sql, *context: (trace(sql, *context), names_in(normalize(sql)))
        )

    def scripts_first(self, jobs: Iterable[HistoryJob]) -> Iterator[HistoryJob]:
        """Hold back a script's jobs until the script comes. The audit log gives it after them."""
        waiting: dict[_ScriptKey, list[HistoryJob]] = {}
        count = 0
        for job in jobs:
            if job.is_script:
                self._scripts[job.project, job.id] = job
                if len(self._scripts) > _SCRIPTS_KEPT:
                    self._scripts.popitem(last=False)
                yield job
                ready = waiting.pop((job.project, job.id), [])
            elif job.parent and (job.project, job.parent) not in self._scripts:
                waiting.setdefault((job.project, job.parent), []).append(job)
                count += 1
                ready = waiting.pop(next(iter(waiting))) if count > _JOBS_WAITING else []
            else:
                yield job
                continue
            count -= len(ready)
            yield from ready
        for ready in waiting.values():
            yield from ready

    def of(self, job: HistoryJob) -> tuple[Mapping[ObjectName, TempTable], frozenset[str]]:
        """Return the variables and temporary functions that a job uses, and its script's names."""
        if not (script := self._scripts.get((job.project, job.parent or ""))):
            return {}, frozenset()
        traced, words = self._traced(script.sql, script.project, script.default_dataset)
        return traced.variables.get(normalize(job.sql), {}), words
