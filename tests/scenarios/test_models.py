"""`--copy-types MODEL` copies models by copy job."""

import pytest

from bqsync import State, UsageError, Verdict
from tests.support.site import outcome
from tests.support.tables import DAYS, daily_rows

TYPES = {"copy_types": ["TABLE", "MODEL"]}


def train(site, name, run=1, **fields):
    runs = [{"startTime": f"2024-01-0{run}T00:00:00Z"}]
    site.sandbox.create_model(site.name(name), trainingRuns=runs, **fields)


def models(site):
    return sorted(model.model_id for model in site.bq.list_models(site.dst))


def test_a_model_is_created_replaced_patched_and_removed(near):
    near.options |= TYPES | {"keep_labels": ["^env$"]}
    for name in ("churn", "old", "steady"):
        train(near, f"{{src}}.{name}", labels={"env": "prod", "team": "a"})
    assert outcome(near.assert_synced(), "churn").state is State.CREATED

    train(near, "{src}.churn", run=2)
    near.bq.delete_model(near.name("{src}.old"))
    train(near, "{dst}.steady", description="edited", labels={"env": "dr"})
    assert near.verify().verdict is Verdict.DIFFERENT
    result = near.assert_synced()

    states = [outcome(result, name).state for name in ("churn", "old", "steady")]
    assert states == [State.REPLACED, State.REMOVED, State.UPDATED]
    assert near.bq.get_model(near.name("{dst}.churn")).training_runs[0]["startTime"][9] == "2"
    assert near.bq.get_model(near.name("{dst}.steady")).labels == {"env": "dr", "team": "a"}
    assert models(near) == ["churn", "steady"]
    assert near.verify().verdict is Verdict.EQUAL


def test_a_model_that_bigquery_refuses_is_reported_and_the_rest_go_on(near, sandbox):
    near.table("{src}.t", DAYS, daily_rows())
    for name in ("closed", "open"):
        train(near, f"{{src}}.{name}")
    sandbox.deny("bigquery.models.getData", f"{near.src}.closed")

    refused = outcome(near.try_sync(**TYPES), "closed")

    assert refused.state is State.FAILED
    assert "models.getData" in refused.reason
    assert models(near) == ["open"]
    near.assert_same_rows()


def test_a_run_with_backups_takes_no_models_since_it_could_not_undo_them(near):
    with pytest.raises(UsageError, match="cannot back up a model"):
        near.sync(**TYPES, backup_dataset="new-p.backups")


def test_without_the_type_models_are_named_and_left_alone(near):
    train(near, "{src}.churn")
    train(near, "{dst}.own")

    assert "--copy-types names MODEL" in outcome(near.sync(), "churn").reason
    assert models(near) == ["own"]


@pytest.mark.parametrize("denied", [False, True])
def test_an_empty_or_unreadable_source_drops_no_model(near, sandbox, denied):
    for name in "abcdef":
        train(near, f"{{src}}.{name}")
    near.sync(**TYPES)
    for name in "abcdef":
        near.bq.delete_model(f"{near.src}.{name}")
    if denied:
        sandbox.deny("bigquery.models.list", near.src)

    assert not near.try_sync(**TYPES).ok
    assert len(models(near)) == 6
