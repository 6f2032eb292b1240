"""The scheduled queries in the moved datasets' locations, and which of them ran a job."""

from bqsync.insights.history.jobs import HistoryJob
from bqsync.insights.history.reader import HistoryReader
from bqsync.model.schema import Json


class Schedules:
    """Lists each project's scheduled queries once, when they are first asked for."""

    def __init__(self, reader: HistoryReader) -> None:
        self._reader = reader
        self._locations = sorted({found["location"] for found in reader.datasets.values()})
        self._listed: dict[tuple[str, str], list[Json]] = {}

    def listed(self, project: str, location: str) -> list[Json]:
        if (project, location) not in self._listed:
            self._listed[project, location] = self._reader.scheduled_queries(project, location)
        return self._listed[project, location]

    def name_of(self, job: HistoryJob) -> str | None:
        """Return the display name of the query that ran a job, or of each that may have.

        A job does not name its query, so this goes by the text, and then by the destination.
        """
        if not (sql := job.sql.strip()):
            return None
        configs = (c for location in self._locations for c in self.listed(job.project, location))
        # The job of a script's statement has only that statement.
        found = [config for config in configs if sql in _text(config)]
        if not job.parent:
            found = [config for config in found if job.is_truncated or sql == _text(config)]
        if table := job.destination:
            found = [c for c in found if c.get("destinationDatasetId") == table.dataset] or found
        return " or ".join(sorted({config["displayName"] for config in found})) or None


def _text(config: Json) -> str:
    return str(config.get("params", {}).get("query", "")).strip()
