"""External tables. They have a table's columns and tags, and are replaced as views are."""

from dataclasses import replace
from functools import partial

from bqsync.kinds.table import desired_table
from bqsync.kinds.view import Views
from bqsync.model.matches import Match
from bqsync.model.source import Source
from bqsync.planning import security
from bqsync.planning.desired import Desired, Translator
from bqsync.planning.places import mapped_connection, mapped_uri

_SECTION, _HIVE = "externalDataConfiguration", "hivePartitioningOptions"
_OWN_URIS = "its manifest or metadata files hold URIs of their own, which --uri does not change"


class ExternalTables(Views):
    def desired(self, translator: Translator, match: Match, source: Source) -> Desired:
        settings, old = translator.settings, source.resource.get(_SECTION, {})
        moved = partial(mapped_uri, settings, match.sides)
        new = old | {"sourceUris": [moved(uri) for uri in old.get("sourceUris", ())]}
        if uri := old.get("referenceFileSchemaUri"):
            new["referenceFileSchemaUri"] = moved(uri)
        if uri := old.get(_HIVE, {}).get("sourceUriPrefix"):
            new[_HIVE] = old[_HIVE] | {"sourceUriPrefix": moved(uri)}
        if connection := old.get("connectionId"):
            new["connectionId"] = mapped_connection(settings, match.sides, connection)
        security.check_external(match)
        desired = desired_table(translator, match, source)
        is_indirect = "MANIFEST" in old.get("fileSetSpecType", "")
        is_indirect |= old.get("sourceFormat") in ("ICEBERG", "DELTA_LAKE")
        warnings = [_OWN_URIS] if is_indirect and new["sourceUris"] != old["sourceUris"] else []
        return replace(
            desired,
            resource=desired.resource | {_SECTION: new},
            warnings=(*desired.warnings, *warnings),
        )


HANDLER = ExternalTables()
