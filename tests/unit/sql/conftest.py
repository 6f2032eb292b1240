import pytest

from tests.support.analyser import start_analyser
from tests.unit.sql.tables import Reference, Sandboxed


@pytest.fixture
def reference():
    """ZetaSQL's evaluator, which is Google's definition of what a query returns."""
    return Reference(start_analyser())


@pytest.fixture
def sandboxed(sandbox):
    return Sandboxed(sandbox)


@pytest.fixture(
    params=[pytest.param("reference", marks=pytest.mark.xdist_group("zetasql")), "sandboxed"]
)
def engine(request):
    return request.getfixturevalue(request.param)
