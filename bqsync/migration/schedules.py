"""The commands that stop each copied scheduled query at the source, and start its copy."""

import json
import shlex
from collections.abc import Iterable, Iterator

from bqsync.gcp.endpoint import google_url
from bqsync.model.cutover import Schedule
from bqsync.model.objects import Kind, Object
from bqsync.verification.findings import Findings

_CURL = 'curl -X PATCH -H "Authorization: Bearer $(gcloud auth print-access-token)"'


def schedules_of(findings: Iterable[Findings]) -> Iterator[Schedule]:
    for match in (found.match for found in findings):
        if match.kind is Kind.SCHEDULED_QUERY and match.source and match.destination:
            yield Schedule(
                name=match.source.resource["displayName"],
                stop=_set_disabled(match.source, disabled=True),
                start=_set_disabled(match.destination, disabled=False),
                was_disabled=bool(match.source.resource.get("disabled")),
            )


def _set_disabled(query: Object, *, disabled: bool) -> str:
    url = f"{google_url('bigquerydatatransfer')}/v1/{query.resource['name']}?updateMask=disabled"
    body = json.dumps({"disabled": disabled})
    return f"{_CURL} {shlex.join(['-H', 'Content-Type: application/json', '-d', body, url])}"
