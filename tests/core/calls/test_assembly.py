import pytest

from proxy.core.calls.assembly import Assembly
from proxy.core.values import StopReason

FIRST = '{"room": "é", "late": true, "beds": [1, 2]}'
RESPELLED = ' {"beds":[1,2.0],\n"late":true,"room":"\\u00e9"}'


def assembled(*fragments):
    assembly = Assembly({"book"})
    for index, id, name, text in ((0, "a", "book", FIRST[:9]), (0, "", "", FIRST[9:]), *fragments):
        assembly.add(index, id, name, text, {}, False)
    return [call.arguments for call in assembly.calls(StopReason.COMPLETE)], assembly.irregular


@pytest.mark.parametrize("header", [(0, "a", "book"), (None, "a", "book"), (0, "", "book"), (0, "a", ""), (0, "", "")])
@pytest.mark.parametrize("text", [RESPELLED, RESPELLED.strip(), FIRST])
def test_a_restated_call_is_one_call_however_it_is_split(header, text):
    for at in range(len(text) + 1):
        assert assembled((*header, text[:at]), (header[0], "", "", text[at:])) == ([FIRST], True)


def test_each_call_of_a_batch_may_be_restated():
    other = [(1, "b", "book", '{"a": 1}'), (0, "a", "book", RESPELLED.strip()), (1, "b", "book", '{"a":1}')]
    assert assembled(*other)[0] == [FIRST, '{"a": 1}']


@pytest.mark.parametrize(("id", "text"), [("b", FIRST), ("a", FIRST.replace("true", "1"))])
def test_another_id_or_another_value_is_another_call(id, text):
    assert assembled((0, id, "book", text))[0] == [FIRST, text]
