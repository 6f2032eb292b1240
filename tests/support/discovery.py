"""Hold requests against Google's discovery documents, which define each API's methods and fields.

The sandbox and bqsync have the same authors, so they could share a misspelt field. These do not.
"""

import json
import re
from functools import cache
from importlib.resources import files
from urllib.parse import parse_qsl

_DOCUMENTS = {
    "bigquery": "bigquery.v2",
    "storage": "storage.v1",
    "v1": "bigquerydatatransfer.v1",
    "v2": "logging.v2",
}
_TYPES = {
    "string": str,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
    "array": list,
    "object": dict,
}
_TEXT = {"boolean": "(?i)true|false", "integer": r"-?\d+"}
# Google's own client sends this, though the documents do not have it.
_UNDOCUMENTED = {"bigquery.jobs.get": {"projection": {"location": "query", "type": "string"}}}


def faults(verb, path, query="", body=None):
    """Return what the documents do not allow in a request."""
    name = _DOCUMENTS.get(path.split("/")[1])
    methods = _methods(name).get(verb, ()) if name else ()
    method = next((method for pattern, method in methods if pattern.fullmatch(path)), None)
    if method is None:
        return [f"no method is {verb} {path}"]
    document = _document(name)
    known = document["parameters"] | method.get("parameters", {})
    found = list(_parameter_faults(known | _UNDOCUMENTED.get(method["id"], {}), query))
    if method["id"] == "logging.entries.write":
        # Google's client sends this by its protocol buffer name, which the API accepts too.
        body = {"dryRun" if key == "dry_run" else key: value for key, value in body.items()}
    if "request" in method:
        found += _value_faults(document["schemas"], method["request"], body, "body")
    elif body:
        found.append("it takes no body")
    return [f"{method['id']}: {fault}" for fault in found]


@cache
def _document(name):
    path = files("googleapiclient") / "discovery_cache" / "documents" / f"{name}.json"
    return json.loads(path.read_bytes())


@cache
def _methods(name):
    """By verb, each method with a pattern for its path."""
    document, by_verb = _document(name), {}
    resources = [document]
    for resource in resources:
        resources += resource.get("resources", {}).values()
        for method in resource.get("methods", {}).values():
            path = f"/{document['servicePath']}{method.get('flatPath', method['path'])}"
            pattern = re.compile("[^/]+".join(map(re.escape, re.split(r"\{.*?\}", path))))
            by_verb.setdefault(method["httpMethod"], []).append((pattern, method))
    return by_verb


def _parameter_faults(known, query):
    given = parse_qsl(query, keep_blank_values=True)
    names = [name for name, _ in given]
    for name, value in given:
        parameter = known.get(name)
        if parameter is None or parameter["location"] != "query":
            yield f"there is no parameter {name}"
        elif not re.fullmatch(_text_pattern(parameter), value):
            yield f"the parameter {name} cannot be {value!r}"
        elif names.count(name) > 1 and not parameter.get("repeated"):
            yield f"the parameter {name} cannot be repeated"
    for name, parameter in known.items():
        if parameter.get("required") and parameter["location"] == "query" and name not in names:
            yield f"the parameter {name} is required"


def _text_pattern(schema):
    if "enum" in schema:
        return "|".join(schema["enum"])
    return _TEXT.get("integer" if _is_long(schema) else schema["type"], "(?s).*")


def _is_long(schema):
    return schema.get("format") in ("int64", "uint64")


def _value_faults(schemas, schema, value, where):
    schema = schemas[schema["$ref"]] if "$ref" in schema else schema
    kind = schema["type"]
    # In a patch, null deletes a field. A 64-bit integer may be sent as a number or as text.
    if value is None or kind == "any" or (_is_long(schema) and type(value) is int):
        return
    if not isinstance(value, _TYPES[kind]) or (isinstance(value, bool) and kind != "boolean"):
        yield f"{where} must be of type {kind}, not {value!r}"
    elif kind == "string" and not re.fullmatch(_text_pattern(schema), value):
        yield f"{where} cannot be {value!r}"
    elif kind == "array":
        for item in value:
            yield from _value_faults(schemas, schema["items"], item, f"{where}[]")
    elif kind == "object":
        for key, item in value.items():
            if member := schema.get("properties", {}).get(key, schema.get("additionalProperties")):
                yield from _value_faults(schemas, member, item, f"{where}.{key}")
            else:
                yield f"there is no field {where}.{key}"
