"""Which calls replace what the model has seen only in part."""

import json

import pytest

from proxy.core.gate.overwrites import partial_reads, replaced_by
from proxy.core.values import ToolCall, ToolResult, Turn


def call(name, /, **arguments):
    return ToolCall("id", name, json.dumps(arguments), source={})


def overwrites(write, *rounds):
    """Each round is a call, and whether its result is shortened."""
    shown = [e for one, cut in rounds for e in (Turn((one,)), ToolResult("id", "a", source="", whole="ab" * cut))]
    return any(replaced_by(write).intersection(one.targets) for one in partial_reads(shown, (), ()))


READ, WRITE = (
    call("read_file", path="a/plans.csv", encoding="utf-8"),
    call("write_file", path="a/plans.csv", content=""),
)


@pytest.mark.parametrize(
    ("read", "write"),
    [
        (READ, WRITE),
        (READ, call("mcp__fs__Write", file_path="/home/a/plans.csv", content="x")),
        (READ, call("create_or_update_file", path="a/plans.csv", content="x", message="Add a row")),
        (
            call("str_replace_editor", command="view", path="x.py"),
            call("str_replace_editor", command="create", path="x.py", file_text=""),
        ),
        (call("read_multiple_files", paths=["a", "b"]), call("saveFile", name="b", text="x")),
        (call("bash", command="cat a/plans.csv | sort"), WRITE),
        (call("get_page", page_id=7), call("update_page", page_id="7", body="x")),
        (call("get_merge_request", id=7), call("update_merge_request", id=7, description="x")),
        (call("get_comment", id=7), call("update_comment", id=7, body="x")),
        (call("kv_store_get", key="k"), call("kv_store_put", key="k", value="x")),
        (call("get_event", event="e"), call("update_event", event="e", description="x", start_time="9:00")),
        (call("get_config"), call("set_config", yaml="x")),
    ],
    ids=lambda one: one.name,
)
def test_a_call_that_replaces_the_whole_is_an_overwrite(read, write):
    assert overwrites(write, (read, True)) and not overwrites(write, (read, False))


@pytest.mark.parametrize(
    ("read", "write"),
    [
        (READ, call("write_file", path="notes.txt", content="x", encoding="utf-8")),
        (READ, call("write_file", path="a/plans.csv", content="x", mode="append")),
        (READ, call("write_file", path="a/plans.csv", content="x", append=True)),
        (READ, call("write_file", path="b/plans.csv", content="x")),
        (call("search", q="solar"), call("save_note", title="Solar")),
        (call("get_orders", page=1), call("save_note", priority=1)),
        (call("update_ticket", id=7, description="x"), call("update_ticket", id=7, description="x")),
        (READ, call("append_file", path="a/plans.csv", content="x")),
        (READ, call("replace", path="a/plans.csv", old_string="x", new_text="y")),
        (call("get_ticket", ticket_id=7), call("update_ticket", ticket_id=7, status="closed")),
        (call("get_ticket", ticket_id=7), call("create_comment", ticket_id=7, body="x")),
    ],
    ids=lambda one: one.name,
)
def test_an_edit_or_another_target_is_none(read, write):
    assert not overwrites(write, (read, True))


def test_only_the_same_read_or_a_write_of_the_whole_ends_a_partial_read():
    assert not overwrites(WRITE, (READ, True), (READ, False)) and not overwrites(WRITE, (READ, True), (WRITE, False))
    assert not overwrites(WRITE, (READ, True), (call("read_file", path="/w/a/plans.csv", encoding="utf-8"), False))
    for other in (
        call("read_file", path="a/plans.csv", limit=5),
        call("edit_file", path="a/plans.csv", old="a", new="b"),
    ):
        assert overwrites(WRITE, (READ, True), (other, False))
