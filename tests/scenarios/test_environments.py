"""Copies that expire, and `destroy`."""

import pytest

import bqsync
from bqsync import State
from bqsync.gcp.rest import Rest
from tests.support.changed_source import sample
from tests.support.site import outcome

DAY = 86_400
BY_DAY = {"timePartitioning": {"type": "DAY", "field": "day"}}


@pytest.fixture
def env(near, sandbox):
    """A source with each common kind of object, and a destination that does not exist yet."""
    near.bq.delete_dataset(near.dst)
    near.options["dst_location"] = "US"
    near.table("{src}.plain", "id:INT64", [{"id": 1}])
    near.table("{src}.days", "id:INT64,day:DATE", [{"id": 1, "day": "2024-01-01"}], **BY_DAY)
    sandbox.create_view(f"{near.src}.v", f"SELECT id FROM `{near.src}.plain`")
    near.sql("CREATE FUNCTION `{src}`.f(x INT64) AS (x + 1)")
    return near


def destroy(site, yes=True, **options):
    return bqsync.destroy(site.spec(**options), yes=yes)


def days_left(site, clock):
    tables = (site.get(f"{{dst}}.{name}") for name in site.names("{dst}"))
    return {t.expires and round((t.expires.timestamp() - clock.now()) / DAY, 1) for t in tables}


@pytest.mark.parametrize("clone", [False, True])
def test_each_night_renews_the_expiry_and_nothing_is_held(env, clock, clone):
    options = {"expire_after": "3d", "clone": clone}
    env.assert_synced(**options)
    assert days_left(env, clock) == {3}

    clock.sleep(2 * DAY)
    assert env.verify(**options).verdict is bqsync.Verdict.EQUAL
    assert outcome(env.assert_synced(**options), "plain").state is State.UPDATED
    assert days_left(env, clock) == {3}

    clock.sleep(DAY)
    env.load("{src}.plain", [{"id": 2}])
    env.load("{src}.days", [{"id": 2, "day": "2024-01-01"}])
    env.assert_synced(**options)
    assert days_left(env, clock) == {3}

    clock.sleep(4 * DAY)
    assert env.names("{dst}") == []
    env.assert_synced(**options)
    env.assert_synced()
    assert days_left(env, clock) == {None}


def test_a_saved_plan_counts_from_its_apply_and_the_sources_expiry_wins(env, clock, tmp_path):
    env.patch("{src}.plain", expirationTime=str(int((clock.now() + 2 * DAY) * 1000)))
    for left in ({1.8, 3}, {1.4, 3}):
        bqsync.plan(env.spec(expire_after="3d"), out=tmp_path / "plan")
        clock.sleep(DAY / 5)
        assert bqsync.apply(tmp_path / "plan", endpoint=env.sandbox.url).ok
        assert days_left(env, clock) == left
        clock.sleep(DAY / 5)


def test_destroy_shows_and_then_removes_all_and_needs_no_source(env, sandbox):
    env.sync()
    env.bq.delete_dataset(env.src, delete_contents=True)
    sandbox.reset_usage()

    shown = destroy(env, yes=False)
    assert [o.state for o in shown.outcomes] == [State.REMOVED] * 5
    assert sandbox.writes == []

    done = destroy(env)
    assert (done.ok, done.warnings, sandbox.dataset(env.dst)) == (True, (), None)
    assert destroy(env).ok


def test_destroy_leaves_what_others_wrote_or_edited(env, sandbox):
    env.sync()
    env.table("{dst}.mine", "id:INT64", [{"id": 1}])
    env.sql("UPDATE `{dst}.plain` SET id = 7 WHERE TRUE")

    result = destroy(env)
    assert (outcome(result, "plain").code, outcome(result, "mine").code) == ("edited", "not-ours")
    assert env.names("{dst}") == ["mine", "plain"]

    assert destroy(env, allow_overwrite=True).ok
    assert sandbox.tables(env.dst) == [f"{env.dst}.mine"]
    env.sync()
    assert env.names("{dst}") == ["days", "mine", "plain", "v"]


def test_destroy_keeps_a_dataset_that_it_did_not_create_and_a_shared_ledger(near, sandbox):
    state, other = (near.dataset("ops", name, "US") for name in ("state", "other"))
    near.options["state_dataset"] = state
    near.table("{src}.t", "id:INT64", [{"id": 1}])
    near.sync()
    near.sync(pairs=[f"{near.src}={other}"])

    assert destroy(near).ok

    assert sandbox.dataset(near.dst) and sandbox.tables(near.dst) == []
    (ledger,) = sandbox.tables(state)
    assert {row["destination"] for row in sandbox.rows(ledger)} == {other, f"{other}.t"}


def test_destroy_refuses_a_detached_copy_and_finds_nothing_in_another_pair(env, sandbox):
    env.sync()
    assert destroy(env, pairs=[f"{env.dst}={env.src}"]).plan.steps == ()
    assert destroy(env, pairs=[f"elsewhere.sales={env.dst}"]).plan.steps == ()
    bqsync.detach(env.spec())

    assert [o.code for o in destroy(env).outcomes] == ["detached"]
    assert env.names("{dst}") == env.names("{src}") == ["days", "plain", "v"]


def test_a_table_made_during_destroy_keeps_its_dataset(env, sandbox):
    env.sync()

    def intrude(call):
        if call.method == "datasets.delete":
            sandbox.create_table(f"{env.dst}.late", "id:INT64")

    sandbox.before_call.append(intrude)

    assert not destroy(env).ok
    assert env.names("{dst}") == ["late"]


def test_a_star_destroys_only_the_copies_that_it_made(env, sandbox):
    project, _, name = env.dst.partition(".")
    unrelated = env.dataset(project, "hr_eu", "US")
    env.sync()

    assert destroy(env, pairs=[f"{env.source_project}.*={project}.*_eu"]).ok
    assert sandbox.dataset(unrelated) and not sandbox.dataset(f"{project}.{name}")


class Killed(BaseException):
    pass


@pytest.mark.parametrize("writes", sample(range(7), 2))
def test_destroy_converges_after_a_kill(env, sandbox, monkeypatch, writes):
    env.sync()
    sandbox.reset_usage()
    call = Rest.call

    def dying(rest, *arguments, **options):
        if len(sandbox.writes) >= writes:
            raise Killed
        return call(rest, *arguments, **options)

    with monkeypatch.context() as patched, pytest.raises(Killed):
        patched.setattr(Rest, "call", dying)
        destroy(env)

    assert destroy(env).ok
    assert sandbox.dataset(env.dst) is None
