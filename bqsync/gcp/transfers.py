"""Scheduled queries, as the JSON of the Data Transfer API."""

from collections.abc import Callable, Iterable
from urllib.parse import quote

from bqsync.gcp.rest import Rest, project_path
from bqsync.model.names import DatasetName
from bqsync.model.schema import Json

DATA_SOURCE = "scheduled_query"


class Transfers:
    """The API calls on scheduled queries. Each write names the destination that it is for.

    `seen` is for callers to remember ids in, since only a listing finds a query by its name.
    """

    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self.seen: dict[object, Json] = {}

    def queries(self, project: str, location: str) -> list[Json]:
        path, params = _collection(project, location), {"dataSourceIds": DATA_SOURCE}
        return [*self._rest.listing("transferConfigs.list", path, params, size="pageSize")]

    def query(self, name: str) -> Json | None:
        return self._rest.find("transferConfigs.get", _path(name))

    def create(
        self, dataset: DatasetName, location: str, config: Json, is_it: Callable[[Json], bool]
    ) -> Json:
        """Create a query, unless one `is_it`. The server picks the id, so each try looks first."""
        return self._rest.call(
            "transferConfigs.create",
            "POST",
            _collection(dataset.project, location),
            config | {"dataSourceId": DATA_SOURCE},
            writes=dataset,
            done=lambda: next(filter(is_it, self.queries(dataset.project, location)), None),
        )

    def patch(self, dataset: DatasetName, name: str, config: Json, keys: Iterable[str]) -> None:
        """Give these properties the values that `config` has, or none."""
        self._rest.call(
            "transferConfigs.patch",
            "PATCH",
            _path(name),
            config | {"dataSourceId": DATA_SOURCE},
            params={"updateMask": ",".join(keys)},
            writes=dataset,
        )

    def delete(self, dataset: DatasetName, name: str) -> None:
        self._rest.delete("transferConfigs.delete", _path(name), dataset)


def _collection(project: str, location: str) -> str:
    return f"{project_path(project)}/locations/{quote(location.lower(), safe='')}/transferConfigs"


def _path(name: str) -> str:
    return f"/{quote(name, safe='/:')}"
