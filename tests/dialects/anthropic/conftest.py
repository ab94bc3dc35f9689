import pytest

from tests.rig.talk import Talk

POLICY = {"tools": {"search": {"effect": "read", "retry": {"wait": "1ms"}}}}


@pytest.fixture
async def url(running):
    return (await running(POLICY)).url


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def talk(url, request):
    return Talk(url, "messages", request.param)
