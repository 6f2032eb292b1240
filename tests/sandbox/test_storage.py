import io

import pytest
from google.api_core.exceptions import BadRequest, Conflict, Forbidden, NotFound, PreconditionFailed

from tests.sandbox.clients import EU_KEY, US_KEY


def test_a_bucket_keeps_its_location_rules_and_key(gcs):
    bucket = gcs.bucket("staging")
    bucket.add_lifecycle_delete_rule(age=2)
    bucket.default_kms_key_name = EU_KEY
    gcs.create_bucket(bucket, location="eu")
    bucket.blob("a").upload_from_string("x")

    stored = gcs.get_bucket("staging")
    assert stored.location == "EU"
    assert [rule["condition"] for rule in stored.lifecycle_rules] == [{"age": 2}]
    assert stored.get_blob("a").kms_key_name == f"{EU_KEY}/cryptoKeyVersions/1"
    with pytest.raises(Conflict):
        gcs.create_bucket("staging")
    with pytest.raises(Conflict):
        stored.delete()


@pytest.mark.parametrize("name", ["plain", "a/b c/d%2F?é.avro"])
def test_an_object_comes_back_as_it_was_sent(gcs, name):
    content = b"\r\n--\r\n\r\n" + bytes(range(256))
    gcs.bucket("files").blob(name).upload_from_string(content)

    blob = gcs.bucket("files").get_blob(name)
    assert blob.download_as_bytes() == content
    assert blob.download_as_bytes(start=2, end=3) == b"--"


def test_a_resumable_upload_joins_its_chunks(gcs):
    content = bytes(range(256)) * 2500
    gcs.bucket("files").blob("big", chunk_size=256 * 1024).upload_from_file(io.BytesIO(content))

    assert gcs.bucket("files").blob("big").download_as_bytes() == content


def test_deleting_while_listing_skips_nothing(sandbox, gcs):
    sandbox.page_size = 2
    for name in ["run/1", "run/2", "run/3", "run/4", "run/5", "other"]:
        gcs.bucket("files").blob(name).upload_from_string("")

    for blob in gcs.list_blobs("files", prefix="run/"):
        blob.delete()

    assert sandbox.objects("files") == ["other"]
    assert sandbox.usage.calls["objects.list"] == 3


def test_generation_preconditions(gcs):
    blob = gcs.bucket("files").blob("lock")
    blob.upload_from_string("first", if_generation_match=0)

    with pytest.raises(PreconditionFailed):
        blob.upload_from_string("second", if_generation_match=0)
    with pytest.raises(PreconditionFailed):
        blob.delete(if_generation_match=blob.generation + 1)


def test_one_failure_in_a_batch_does_not_stop_the_rest(sandbox, gcs):
    bucket = gcs.bucket("files")
    for name in ("a/1", "a/2"):
        bucket.blob(name).upload_from_string("")

    with pytest.raises(NotFound), gcs.batch():
        for name in ("a/1", "missing", "a/2"):
            bucket.delete_blob(name)

    assert sandbox.objects("files") == []
    assert [call.status for call in sandbox.calls[-3:]] == [204, 404, 204]


def test_a_rewrite_lands_only_with_its_last_call(sandbox, gcs):
    sandbox.rewrite_bytes_per_call = 4
    sandbox.create_bucket("far", "EU")
    source = gcs.bucket("files").blob("a")
    source.upload_from_string("0123456789")
    target = gcs.bucket("far").blob("b", kms_key_name=EU_KEY)

    token, written, _ = target.rewrite(source)
    assert (written, sandbox.objects("far")) == (4, [])
    with pytest.raises(BadRequest, match="token"):
        gcs.bucket("far").blob("c").rewrite(source, token=token)
    while token:
        token, _, _ = target.rewrite(source, token=token)

    assert target.download_as_bytes() == b"0123456789"
    assert target.kms_key_name.startswith(EU_KEY)
    with pytest.raises(BadRequest, match="europe"):
        gcs.bucket("far").blob("d", kms_key_name=US_KEY).upload_from_string("")


def test_a_denied_permission_is_refused_and_not_reported_as_held(sandbox, gcs):
    sandbox.deny("storage.objects.create", "gs://files")
    wanted = ["storage.objects.create", "storage.objects.get"]

    assert gcs.bucket("files").test_iam_permissions(wanted) == ["storage.objects.get"]
    with pytest.raises(Forbidden, match=r"storage\.objects\.create"):
        gcs.bucket("files").blob("a").upload_from_string("")
