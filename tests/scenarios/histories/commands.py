"""Carry out a run through bqsync's public API, and say how it ended."""

import re

from google.api_core.exceptions import GoogleAPICallError

import bqsync
from tests.scenarios.histories.runs import MASKED_NOTE, RULED, Ending, Fault
from tests.support import scripts
from tests.support.identities import Account

# A script's problems are text, in which the way out shows the kind of refusal.
_CODES = {
    "--allow-reverse": "reversed",
    "--allow-overwrite": "edited",
    "--allow-shrink": "shrink",
    "--allow-mass-delete": "mass-delete",
    "--prune-outside-window": "would-lose-rows",
}


class Commands:
    """Runs commands between the datasets of `locations`, which gives each one's location."""

    def __init__(self, site, locations, folder):
        self.site, self.sandbox, self.locations = site, site.sandbox, locations
        self.plan_file = folder / "plan.json"
        self.buckets = {"US": "us-stage", "EU": "eu-stage"}
        if not site.crosses:
            site.bucket("us-stage", "US")
        self.backups = {
            location: site.dataset("new-p", f"backups_{location.lower()}", location)
            for location in sorted(set(locations.values()))
        }

    def run(self, run, *, kill=None, after_planning=lambda: None):
        """`kill` is a fault of the sandbox. `after_planning` runs between a plan and its use."""
        spec, credentials = self._spec(run), self._credentials(run)
        if run.options.how == "script":
            script = bqsync.render_sql(spec, credentials, with_data=True)
            after_planning()
            return self._watched(lambda: self._run_script(run, script))
        if run.options.how == "apply":
            bqsync.plan(spec, credentials, out=self.plan_file)
            after_planning()
            return self._watched(
                lambda: _ending(bqsync.apply(self.plan_file, credentials, endpoint=spec.endpoint)),
                kill,
            )
        return self._watched(lambda: _ending(bqsync.sync(spec, credentials)), kill)

    def restore(self, run, ending):
        spec = bqsync.RestoreSpec(
            run=ending.undo,
            backup_dataset=self.backups[self.locations[run.destination]],
            allow_unmasked=True,
            endpoint=self.sandbox.url,
        )
        return self._watched(lambda: _ending(bqsync.restore(spec)))

    def _watched(self, command, kill=None):
        self.sandbox.reset_usage()
        if kill:
            self.sandbox.inject(kill)
        try:
            ending = command()
        except bqsync.BqsyncError:
            if not (kill and kill.hits):
                raise
            ending = Ending()
        self.sandbox.clear_faults()
        self.sandbox.finish_jobs()
        ending.killed |= bool(kill and kill.hits)
        ending.written = {call.resource for call in self.sandbox.writes}
        return ending

    def _run_script(self, run, script):
        faults = []
        for problem in script.problems:
            named = re.search(rf"{run.destination}\.(\w+)", problem)
            code = next((code for flag, code in _CODES.items() if flag in problem), "")
            faults.append(Fault(named[1] if named and code != "reversed" else "", code, problem))
        try:
            scripts.run(self.site, script)
        except GoogleAPICallError as error:
            return Ending(faults=[Fault("", "script stopped", error.message)])
        return Ending(ok=script.ok, faults=faults)

    def _spec(self, run):
        options = run.options
        here, there = self.locations[run.source], self.locations[run.destination]
        given = {
            "clone": options.clone,
            "allow_overwrite": options.allow_overwrite,
            "allow_mass_delete": options.force,
            "allow_reverse": options.force,
            # Rules come and go on purpose.
            "allow_unmasked": True,
        }
        if here != there or options.two_identities:
            given["src_bucket"] = self.buckets[here]
        if here != there:
            given["dst_bucket"] = self.buckets[there]
        if options.has_rule:
            rule = {"where": options.where} if options.where else {}
            if options.mask:
                rule |= {"mask": {"note": f"sql:'{MASKED_NOTE}'"}}
            given["rules"] = [{"tables": f"^({'|'.join(RULED)})$"} | rule]
            given["rules"] += [{"tables": ".", "keep": ["*"]}] if options.mask else []
        if options.window is not None:
            given["latest_date"], given["days_before_latest_day"] = run.today, options.window
            given["prune_outside_window"] = options.prune
        if options.exclude:
            given["table_or_views_to_exclude"] = [f"^{options.exclude}$"]
        if options.as_of_now:
            given["as_of"] = "now"
        if options.backups and options.how != "script":
            given["backup_dataset"] = self.backups[there]
        pairs = [f"{run.source}={run.destination}"]
        return bqsync.Spec(pairs=pairs, endpoint=self.sandbox.url, **given)

    def _credentials(self, run):
        if not run.options.two_identities:
            return None
        reader, writer = Account(self.sandbox, "reader"), Account(self.sandbox, "writer")
        for account, dataset in ((reader, run.source), (writer, run.destination)):
            account.grant("bigquery.jobUser", dataset.partition(".")[0])
            account.grant("bigquery.dataOwner", dataset).grant("storage.admin", "gs://*")
        writer.grant("bigquery.dataOwner", *self.backups.values())
        return bqsync.SideCredentials(source=reader.credentials, destination=writer.credentials)


def _code(outcome):
    """A refusal in a saved plan is quoted by `apply`."""
    if outcome.code == "not-in-plan":
        return next((code for flag, code in _CODES.items() if flag in outcome.reason), outcome.code)
    return outcome.code or outcome.state


def _ending(result):
    faults = [
        Fault("".join(str(each.subject.name).split(".")[2:]), _code(each), each.reason)
        for each in result.outcomes
        if each.state.is_fault
    ]
    return Ending(ok=result.ok, faults=faults, undo=result.run if result.undo else None)
