"""For each check of the self-test, a way to make the sandbox break its assumption.

Each is a function that answers a request in place of the gateway, which it is given as `real`.
Patterns are regular expressions over JSON text.
"""

import json
import re

from bqsync.sandbox.errors import invalid
from bqsync.sandbox.web.messages import HttpReply


def requests_with(pattern, new):
    """Have the sandbox act as if each request held other text."""

    def answer(real, gateway, sent):
        changed = json.loads(re.sub(pattern, new, json.dumps(sent.body)))
        sent.body.clear()
        sent.body.update(changed)
        return real(gateway, sent)

    return answer


def replies_with(pattern, new):
    def answer(real, gateway, sent):
        reply = real(gateway, sent)
        text, count = re.subn(pattern, new, reply.content.decode(errors="replace"))
        return HttpReply.of(json.loads(text), reply.status) if count else reply

    return answer


def without(field):
    return replies_with(f'"{field}":', '"other":')


def refusing(pattern):
    def answer(real, gateway, sent):
        refused = _matches(pattern, sent)
        return HttpReply.of_error(invalid("Not supported")) if refused else real(gateway, sent)

    return answer


def after(pattern, broken):
    """Answer as `broken` does from the first request that matches."""

    def answer(real, gateway, sent):
        if _matches(pattern, sent):
            gateway.is_broken = True
        return broken(real, gateway, sent) if hasattr(gateway, "is_broken") else real(gateway, sent)

    return answer


def ignoring_etags(real, gateway, sent):
    sent.headers.pop("if-match", None)
    return real(gateway, sent)


def deleting_contents(real, gateway, sent):
    if sent.verb == "DELETE":
        sent.params["deleteContents"] = "true"
    return real(gateway, sent)


def _matches(pattern, sent):
    return re.search(pattern, f"{sent.verb} {sent.path} {json.dumps(sent.body)}")


UNDATED = requests_with(r"UNIX_MILLIS\(last_modified_time\)", "1")
LATE = requests_with("AS modified_ms", "+ 60000 AS modified_ms")
NO_PAST = requests_with(r"FOR SYSTEM_TIME AS OF TIMESTAMP_MILLIS\(\d+\)", "")
KEEPS_LABELS = requests_with(r"labels = \[\]", "description = ''")
NO_KEY, NO_TAGS = without("encryptionConfiguration"), without("policyTags")
NO_POLICIES = replies_with(r'"rowAccessPolicies":.*', '"rowAccessPolicies":[]}')
NO_JOB_KEY = refusing(r"destinationEncryptionConfiguration")

BREAKS = {
    "write-times": UNDATED,
    "copy-times": UNDATED,
    "fine-grained-listing": requests_with("= 'YES'", "= 'NO'"),
    "equal-sizes": requests_with(r"(total_logical_bytes)", r"ASCII(table_name) AS \1"),
    "label-patch-times": after("PATCH .*/tables/", UNDATED),
    "tables-listing": refusing("__TABLES__"),
    "tables-union": refusing("__TABLES__.*UNION ALL"),
    "view-times": requests_with("(last_modified_time)", r"creation_time AS \1"),
    "creation-times": requests_with("(creation_time)", r"1 AS \1"),
    "streaming-timelines": refusing("WRITE_API_TIMELINE"),
    "partition-filter": refusing("IS NULL"),
    "json-member-order": requests_with(r"TO_JSON_STRING\(JSON", "("),
    "reply-dates": replies_with('"creationTime":"1', '"creationTime":"2'),
    "listed-rows": replies_with(r'(tableDataList").*', r'\1,"totalRows":"0"}'),
    "job-end-times": LATE,
    "load-end-times": LATE,
    "script-clock": requests_with("AS now_ms", "- 60000 AS now_ms"),
    "patch-times": after("PATCH .*/tables/", UNDATED),
    "small-sync": requests_with(r"(total_rows)", r"0 AS \1"),
    "load-by-name": requests_with("SELECT a, b", "SELECT b AS a, a AS b"),
    "cross-region-copy": refusing('"copy".*_elsewhere'),
    "clone-options": KEEPS_LABELS,
    "clone-rename": after("RENAME", without("cloneDefinition")),
    "clone-sync": refusing("CLONE"),
    "copy-expiry": after('"copy"', without("expirationTime")),
    "copy-sets-expiry": refusing("destinationExpirationTime"),
    "load-keeps-iam": after('"load"', without("bindings")),
    "failed-job-id": after("/tables .*absent", requests_with('"jobId": "', '"jobId": "x')),
    "stale-etag": ignoring_etags,
    "patch-etag": replies_with(r'"etag":"[^"]*"', '"etag":"old"'),
    "listed-copy-rows": replies_with(r'(jobList".*)"copiedRows"', r'\1"other"'),
    "copy-statement-layout": KEEPS_LABELS,
    "copy-statement-policies": after("COPY", NO_POLICIES),
    "copy-statement-key": after("COPY", NO_KEY),
    "copy-statement-tags": after("COPY", NO_TAGS),
    "etag-follows-rows": replies_with(r'"etag":"[^"]*"', '"etag":"same"'),
    "types-by-copy": refusing("FARM_FINGERPRINT"),
    "types-by-avro": requests_with('"useAvroLogicalTypes": true', '"useAvroLogicalTypes": false'),
    "types-by-json": refusing('"sourceFormat": "NEWLINE'),
    "types-by-export": requests_with(r"(ST_ASBINARY\()", r"\1ST_GEOGPOINT(0, 0)) || \1"),
    "parameter-in-insert": refusing("@word"),
    "parameter-in-export": refusing("@word"),
    "rules-sync": requests_with("id != 2", "TRUE"),
    "subset-sync": refusing(r"(IN|EXISTS) \((\\n| )*SELECT"),
    "mask-subqueries": refusing("ARRAY.SELECT.*SELECT"),
    "as-of-sync": NO_PAST,
    "as-of-clock": requests_with("AS now_ms", "+ 60000 AS now_ms"),
    "as-of-too-early": NO_PAST,
    "as-of-schema": NO_PAST,
    "as-of-ingestion-time": NO_PAST,
    "deletion-times": replies_with(r'"lastModifiedTime":"\d+"', '"lastModifiedTime":"1"'),
    "empty-collation": requests_with('"collation": ""', '"collation": "und:ci"'),
    "patch-clears-defaults": requests_with(
        '"NULLABLE"}', '"NULLABLE", "defaultValueExpression": "1"}'
    ),
    "view-patch-columns": requests_with(r"SELECT \*", "SELECT id"),
    "view-column-names": after("POST .*_destination/tables", replies_with('"named"', '"id"')),
    "view-of-missing": requests_with('SELECT id FROM [^"]*', "SELECT 1 AS id"),
    "routine-update-iam": after("PUT ", without("bindings")),
    "reauthorization": refusing('PATCH .*_destination .*"routine"'),
    "hidden-rows-counted": requests_with("(total_rows)", r"0 AS \1"),
    "hidden-rows-sized": after("filterPredicate", without("numBytes")),
    "dry-run-policy": requests_with('SELECT 1 FROM [^"]*', "SELECT 1"),
    "policy-listing": requests_with("(ROW_ACCESS_POLICIES)", r"\1 WHERE FALSE"),
    "query-reports-policy": without("rowLevelSecurityStatistics"),
    "policy-permission-test": replies_with(r"rowAccessPolicies\.list", "tables.get"),
    "partition-delete-policies": after("DELETE .*20240101", NO_POLICIES),
    "policy-grantees": requests_with(r'"grantees": \[[^]]*\]', '"grantees": []'),
    "policy-subquery": refusing("filterPredicate.*SELECT"),
    "clone-keeps-policies": requests_with("CLONE", "LIKE"),
    "clone-keeps-key": after("CLONE", NO_KEY),
    "clone-keeps-tags": after("CLONE", NO_TAGS),
    "rename-keeps-key": after("RENAME", NO_KEY),
    "rename-keeps-tags": after("RENAME", NO_TAGS),
    "copy-brings-tags": after('"copy"', NO_TAGS),
    "load-creates-tags": after('"load"', NO_TAGS),
    "load-keeps-tags": after('"load"', NO_TAGS),
    "load-keeps-key": after('"load"', NO_KEY),
    "dml-job-key": NO_JOB_KEY,
    "export-job-key": NO_JOB_KEY,
    "clone-keeps-layout": after("CLONE", without("timePartitioning")),
    "clone-partitions": refusing(r"clone_\d+\$"),
    "table-time-latest": requests_with("AS modified_ms", "+ 1000 AS modified_ms"),
    "table-without-columns": without("friendlyName"),
    "deep-clone": replies_with('"reason":"(invalid|quota)[A-Za-z]*"', '"reason":"accessDenied"'),
    "copy-statement": refusing(" COPY "),
    "load-statement": refusing("LOAD DATA"),
    "unnamed-key": requests_with(r"fk\$1", "other"),
    "alter-many-columns": refusing("ALTER COLUMN.*ALTER COLUMN"),
    "script-wait": requests_with("< resume_at", "IS NULL"),
    "index-statement": refusing("PROPERTY_GRAPHS"),
    "snapshot-of-staging": without("baseTableReference"),
    "schedule-reads-back": after("PATCH .*transferConfigs", without("disabled")),
    "connection-reads-back": replies_with(r"projects/[\w-]+(/locations/\w+/conn)", r"projects/1\1"),
    "iceberg-by-query": refusing("FARM_FINGERPRINT"),
    "diff-sessions": refusing('"dryRun": true.*_SESSION'),
    "diff-session-key": refusing("TEMP TABLE.*kms_key_name"),
    "dry-run-tables": without("referencedTables"),
    "sample-snapshot": refusing(r"\.s` AS _row TABLESAMPLE"),
    "delete-with-routine": deleting_contents,
}
