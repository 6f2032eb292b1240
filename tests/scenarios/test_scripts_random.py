"""After any random edits, the script with data makes the sides equal. `make faults` runs more."""

import pytest

from tests.scenarios.test_random_edits import RandomHistory
from tests.support.changed_source import sample
from tests.support.scripts import assert_made_equal


@pytest.mark.parametrize("seed", sample(range(20), 2))
def test_a_script_repairs_whatever_happened(seed, make_site, sandbox):
    history = RandomHistory(seed, lambda crosses: make_site(seed % 2 == 1), sandbox)
    sandbox.create_view(f"{history.site.src}.v", f"SELECT id, k FROM `{history.source}`")
    if history.dice.random() < 0.8:
        history.site.sync()
    for _ in range(history.dice.randint(1, 5)):
        history.edit()

    assert_made_equal(history.site, allow_overwrite=True, allow_mass_delete=True)
