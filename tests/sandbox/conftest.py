import pytest

from tests.sandbox.probing import KINDS
from tests.support import need


@pytest.fixture
def sandbox(request):
    if request.param == "docker":
        request.getfixturevalue("engine")
    need(KINDS[request.param]("cpu").obstacle())
    return request.param
