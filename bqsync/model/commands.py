"""The `bq` and `gcloud` commands that fix a problem, quoted for a shell."""

import shlex

from bqsync.model.names import DatasetName, Folder


def iam_member(email: str) -> str:
    """Return the IAM member for what `SESSION_USER()` gives.

    >>> iam_member("sync@shop.iam.gserviceaccount.com"), iam_member("ann@example.com")
    ('serviceAccount:sync@shop.iam.gserviceaccount.com', 'user:ann@example.com')
    """
    if email.startswith("principal://"):
        return email
    return f"{'serviceAccount' if email.endswith('.gserviceaccount.com') else 'user'}:{email}"


def bq_name(dataset: DatasetName) -> str:
    return f"{dataset.project}:{dataset.dataset}"


def create_dataset(name: DatasetName, location: str | None) -> str:
    return shlex.join(["bq", f"--location={location or 'LOCATION'}", "mk", "-d", bq_name(name)])


def create_bucket(name: str, location: str | None) -> str:
    settings = [f"--location={(location or 'LOCATION').upper()}", "--soft-delete-duration=0"]
    settings += ["--public-access-prevention"]
    return shlex.join(["gcloud", "storage", "buckets", "create", f"gs://{name}", *settings])


def grant(member: str, role: str, resource: str | DatasetName | Folder) -> str:
    """Grant a role on a dataset, a bucket, a key, a policy tag, or else a project."""
    if isinstance(resource, DatasetName):
        quoted = member.replace("\\", "\\\\").replace('"', '\\"')
        statement = f'GRANT `{role}` ON SCHEMA `{resource}` TO "{quoted}"'
        project = f"--project_id={resource.project}"
        return shlex.join(["bq", project, "query", "--nouse_legacy_sql", statement])
    if isinstance(resource, Folder):
        group, resource = "storage buckets", f"gs://{resource.bucket}"
    elif "/cryptoKeys/" in resource:
        group = "kms keys"
    elif "/policyTags/" in resource:
        group = "data-catalog taxonomies policy-tags"
    else:
        group = "projects"
    binding = [resource, f"--member={member}", f"--role={role}"]
    return f"gcloud {group} add-iam-policy-binding {shlex.join(binding)}"
