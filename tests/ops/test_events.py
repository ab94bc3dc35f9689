from proxy.core.values import Action
from proxy.ops.events import FOLD_WITHIN, MAX_EVENTS, MAX_OCCURRENCES, Events

MASK, REPAIR = Action("mask", "breaker", "search"), Action("repair", "syntax", "book")


def counts(events):
    return [(event.first.action, event.count) for event in events.newest_first()]


def test_a_flood_of_one_action_pushes_out_neither_another_nor_its_request():
    events, flood = Events(), MAX_OCCURRENCES + 5
    events.add(REPAIR, False, [("rare", 0)])
    for number in range(flood):
        events.add(MASK, False, [(f"r{number}", 1)])
    assert counts(events) == [(MASK, flood), (REPAIR, 1)]
    found = [[one.first.action for one in events.of_request(name)] for name in ("rare", "r4", "r5", f"r{flood - 1}")]
    assert found == [[REPAIR], [], [MASK], [MASK]]


def test_other_details_modes_and_episodes_stay_apart_and_so_do_breakers():
    events, opened = Events(), Action("breaker", "opened", "search")
    for action in (Action("once", "repeat", "book", "1"), Action("once", "repeat", "book", "2"), opened, opened, MASK):
        events.add(action, False, [("", 0)])
    events.add(MASK, True, [("", 0)])
    events.add(MASK, False, [("", FOLD_WITHIN)])
    assert [count for _, count in counts(events)] == [1] * 7


def test_the_event_that_has_been_quiet_longest_makes_room():
    events = Events()
    for number in range(2 * MAX_EVENTS):
        events.add(MASK, False, [("", 0)])
        events.add(REPAIR.replace(detail=str(number)), False, [("", 0)])
    events.add(REPAIR.replace(detail="0"), False, [("", 0)])
    kept = counts(events)
    assert len(kept) == MAX_EVENTS and kept[0][1] == 1 and (MASK, 2 * MAX_EVENTS) in kept
