"""A seeded week of edits and runs, and the story of it."""

import random
from dataclasses import replace
from datetime import UTC, datetime

from bqsync.sandbox import Fault
from tests.scenarios.histories.commands import Commands
from tests.scenarios.histories.contents import read
from tests.scenarios.histories.edits import People
from tests.scenarios.histories.judge import Judge, require
from tests.scenarios.histories.runs import FILTERS, Options, Run

DAY = 24 * 3600
NIGHTS = 7
# The values that each option drifts between.
CHOICES = {
    "how": ["sync", "sync", "apply", "script"],
    "where": [None, *FILTERS],
    "mask": [False, True],
    "window": [None, 1, 3],
    "prune": [False, True],
    "exclude": [None, None, "visits", "t1", "v1"],
    "clone": [False, True],
    "as_of_now": [False, True],
    "backups": [False, True],
    "two_identities": [False, True],
}


class History:
    """A is synced to B each night, and in some histories B to C. The seed decides all else."""

    def __init__(self, seed, make_site, clock, folder):
        self.dice, self.clock = random.Random(seed), clock
        # From noon, no run lasts into the next day, when partitions expire.
        clock.sleep(1.5 * DAY - clock.now() % DAY)
        site = make_site(crosses=self.chance(0.35))
        self.sandbox, self.a, self.b, self.c = site.sandbox, site.src, site.dst, None
        self.locations = {self.a: "US", self.b: site.destination_location}
        if self.chance(0.2):
            self.c = site.dataset("new-p", "third", site.destination_location)
            self.locations[self.c] = site.destination_location
        self.letters = dict(zip(self.locations, "ABC", strict=False))
        self.commands, self.judge = Commands(site, self.locations, folder), Judge()
        self.people = People(site, self.dice, self.today)
        self.people.seed(self.a, is_wide=self.chance(0.2))
        # A week in which few options drift reaches deeper into each than one in which all do.
        self.drifting = self.dice.sample(sorted(CHOICES), self.dice.randint(1, 5))
        self.intrusions = self.dice.choice([0, 0.25, 0.5])
        self.options = Options()
        self.story = [
            ", ".join(f"{self.letters[d]} is {d} in {at}" for d, at in self.locations.items()),
            f"A holds {', '.join(read(self.sandbox, self.a))}",
        ]

    def live(self):
        for night in range(1, NIGHTS + 1):
            self.story.append(f"night {night}, {self.today()}")
            self.night(is_first=night == 1)
            self.clock.sleep(DAY)
        self.story.append("the end")
        ending = self.run(
            Run(self.a, self.b, Options(allow_overwrite=True, force=True), self.today())
        )
        require(ending.ok, "the last run, with every guard lifted, succeeds", ending)

    def night(self, *, is_first):
        for _ in range(0 if is_first else self.dice.choice([0, 1, 2, 3, 4])):
            self.edit(self.a)
        for dataset in filter(None, (self.b, self.c)):
            while self.chance(self.intrusions):
                self.edit(dataset)
        if not is_first and self.chance(0.08):
            self.swap(self.a, self.b)
        self.drift()
        is_allowed = self.chance(0.12)
        force = is_allowed and self.chance(0.5)
        self.attempt(self.a, self.b, replace(self.options, allow_overwrite=is_allowed, force=force))
        if self.c and self.chance(0.7):
            self.attempt(self.b, self.c, Options(clone=self.options.clone))
        if self.chance(0.1):
            # A failover: people write to the copy, which is then synced back.
            source, copy = (self.b, self.c) if self.c and self.chance(0.3) else (self.a, self.b)
            for _ in range(self.dice.randint(0, 2)):
                self.edit(copy)
            self.swap(source, copy)

    def swap(self, source, copy):
        self.attempt(copy, source, Options(), may_kill=False)

    def drift(self):
        for name in self.drifting:
            # Another identity may be unable to read a killed run's jobs, and may then hold.
            is_fixed = name == "two_identities" and self.judge.unfinished[self.b]
            if self.chance(0.5) and not is_fixed:
                self.options = replace(self.options, **{name: self.dice.choice(CHOICES[name])})

    def attempt(self, source, destination, options, *, may_kill=True):
        """Run, and then perhaps run again, or undo the run."""
        run = Run(source, destination, options, self.today())
        original, untouched = read(self.sandbox, destination), set(self.judge.untouched)
        # A restore would undo a killed run together with the one that finished its work.
        can_undo = not self.judge.unfinished[destination]
        kill = self.kill() if may_kill and options.how != "script" and self.chance(0.25) else None
        is_overtaken = options.how != "sync" and self.chance(self.intrusions / 2)
        ending = self.run(run, kill, is_overtaken=is_overtaken)
        if ending.killed or ending.overtaken:
            if self.chance(0.4):
                self.run(run)
        elif ending.undo and can_undo and self.chance(0.4):
            before = self.contents()
            undone = self.commands.restore(run, ending)
            self.story.append(f"    restore that run: {undone}")
            after = self.contents()
            self.judge.restored(run, undone, before, after, original=original, untouched=untouched)
        elif self.chance(0.35 if ending.ok else 0.6):
            again = replace(run, options=replace(options, how="sync")) if ending.ok else run
            before = read(self.sandbox, destination)
            second = self.run(again)
            after = read(self.sandbox, destination)
            self.judge.repeated(ending, second, before, after, first_options=options)

    def run(self, run, kill=None, *, is_overtaken=False):
        pair = f"{self.letters[run.source]}={self.letters[run.destination]}"
        calls = "write" if kill and kill.mutating else "call"
        fate = f", {kill.effect} at {calls} {kill.nth}" if kill else ""
        self.story.append(f"    {pair} {run.options}{fate}")
        before = self.contents()

        def overtake():
            if is_overtaken:
                self.story.append("      after the plan, and before it is carried out:")
                self.edit(run.destination)
                before.update(self.contents())

        ending = self.commands.run(run, kill=kill, after_planning=overtake)
        ending.overtaken = is_overtaken
        self.story.append(f"      -> {ending}")
        self.judge.ran(run, ending, before, self.contents())
        self.clock.sleep(120)
        return ending

    def edit(self, dataset):
        before = read(self.sandbox, dataset)
        edit = self.people.edit(dataset, before)
        self.story.append(f"    in {self.letters[dataset]}: {edit.story}")
        if edit.is_write:
            after = read(self.sandbox, dataset)
            self.judge.edited(dataset, edit.name, before.get(edit.name), after.get(edit.name))
        self.clock.sleep(120)

    def kill(self):
        effect = self.dice.choice(["kill", "kill_after"])
        if self.chance(0.3):
            return Fault(effect, nth=self.dice.randint(10, 80))
        return Fault(effect, mutating=True, nth=self.dice.randint(1, self.dice.choice([8, 24])))

    def contents(self):
        return {dataset: read(self.sandbox, dataset) for dataset in self.locations}

    def today(self):
        return datetime.fromtimestamp(self.clock.now(), UTC).date()

    def chance(self, probability):
        return self.dice.random() < probability
