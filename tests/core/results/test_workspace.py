import pytest

from proxy.core.history.prepare import prepare_history
from proxy.core.history.review import HistorySummary
from proxy.core.policy.settings import Policy, ToolRules
from proxy.core.resilience.breaker import BreakerEvent
from proxy.core.resilience.evidence import breaker_events
from proxy.core.resilience.mask import mask
from proxy.core.results.workspace import is_workspace
from proxy.core.schemas.schema import Schema
from proxy.core.values import ModelRequest, ToolCall, ToolSet, Turn
from proxy.dialects.content import result

WORKSPACE = {
    "Codex": "exec_command:cmd write_stdin:session_id,chars shell:command apply_patch: view_image:path",
    "Claude Code": "Bash:command Read:file_path Edit:file_path Write:file_path Glob:pattern Grep:pattern LS:path"
    " MultiEdit:edits NotebookEdit:notebook_path,cell_id BashOutput:bash_id KillShell:shell_id TaskOutput:task_id",
    "opencode": "bash:command read:filePath edit:filePath write:filePath list:path patch:patchText grep:pattern",
    "Qwen Code": "run_shell_command:command read_file:file_path read_many_files:paths replace:file_path"
    " grep_search:pattern search_file_content:pattern list_directory:path",
    "Cline": "execute_command:command write_to_file:path replace_in_file:path,diff search_files:path,regex"
    " list_files:path list_code_definition_names:path apply_diff:path",
    "Aider and OpenHands": "replace_lines:edits write_file:content"
    " str_replace_editor:command execute_ipython_cell:code",
    "MCP filesystem": "mcp__fs__read_text_file:path fs_move_file:source,destination directory_tree:path"
    " create_directory:path get_file_info:path list_allowed_directories: read_multiple_files:paths",
}
OTHERS = (
    "patch_order:order_id,patch search_drive_files:query,pattern read_file:file_id read:message_id search:query"
    " send_command:device_id,command log_meal:food build_quote:items apply_coupon:code run_report:name edit:text"
    " list_files:folder_id run_sql:command get_terminal_gates:airport track_cargo:code search_files:query"
    " patch:url,path get_lab_test:name dropbox_read_file:path execute_trade:symbol"
)
DID_NOT_RUN = "Error: the sandbox timed out\n" + "    at run (/srv/box.js:7:3)\n" * 200


def toolset(written):
    pairs = (one.split(":") for one in written.split())
    return ToolSet({name: Schema({"properties": {key: {} for key in keys.split(",") if key}}) for name, keys in pairs})


def guessed(written):
    return [one for one in written.split() if is_workspace(one.partition(":")[0], ToolRules(), toolset(one))]


def policy_of(tool, defaults, own):
    return Policy.model_validate({"defaults": defaults or {}, "tools": {tool: own} if own else {}})


def prepared(text, tool="bash:command", for_program=False, defaults=None, **rules):
    policy, tools = policy_of(tool.partition(":")[0], defaults, rules), toolset(tool)
    history = [Turn((ToolCall("c", *tools.tools, "{}"),)), result("c", text, "").replace(for_program=for_program)]
    done = prepare_history(ModelRequest(history, tools), policy, HistorySummary())
    return done.shown.history[-1].text, *breaker_events(done.review, policy, tools).values()


def masked(reason, defaults=None, **rules):
    return bool(mask(toolset("bash:command"), {"bash": reason}, policy_of("bash", defaults, rules)).tools)


@pytest.mark.parametrize("agent", WORKSPACE)
def test_the_tools_of_coding_agents_are_recognised(agent):
    assert guessed(WORKSPACE[agent]) == WORKSPACE[agent].split()


def test_tools_that_only_sound_alike_are_not():
    assert guessed(OTHERS) == []


def test_a_failure_is_left_whole_and_spares_the_breaker():
    assert prepared(DID_NOT_RUN) == (DID_NOT_RUN, BreakerEvent.NEUTRAL)


def test_a_programs_error_is_a_success_of_the_tool():
    assert prepared("Error: connect ECONNREFUSED backend:5432")[1] is BreakerEvent.SUCCESS


def test_the_policy_overrides_the_guess():
    assert prepared("Error: HTTP 503", workspace=False)[1] is BreakerEvent.FAILURE
    assert prepared("Error: HTTP 503", "patch_order:id")[1] is BreakerEvent.FAILURE
    assert prepared("Error: HTTP 503", "patch_order:id", workspace=True)[1] is BreakerEvent.SUCCESS


@pytest.mark.parametrize("own", [{}, {"effect": "read"}], ids=["no entry", "an entry with no limit"])
def test_defaults_neither_cut_nor_mask_it(own):
    defaults = {"max_failures": 1, "breaker": {"min_calls": 1}, "results": {"max_chars": 200, "max_error_chars": 100}}
    assert prepared("x" * 500_000, defaults=defaults, **own)[0] == "x" * 500_000
    assert prepared(DID_NOT_RUN, defaults=defaults, **own) == (DID_NOT_RUN, BreakerEvent.NEUTRAL)
    assert not masked("budget", defaults, **own) and not masked("breaker", defaults, **own)


def test_what_its_own_entry_states_holds():
    assert len(prepared("x" * 60_000, results={"max_chars": 50_000})[0]) <= 50_000
    assert len(prepared(DID_NOT_RUN, results={"max_error_chars": 500})[0]) <= 500
    assert prepared(DID_NOT_RUN, hint="Wait.")[0] == f"{DID_NOT_RUN}\nWait."
    assert prepared(DID_NOT_RUN, breaker={"min_calls": 5})[1] is BreakerEvent.FAILURE


def test_it_is_masked_only_by_a_limit_that_its_own_entry_states():
    assert not masked("budget") and not masked("breaker") and not masked("breaker", breaker={"open_for": 1})
    assert masked("budget", max_failures=6) and not masked("breaker", max_failures=6)
    assert masked("breaker", breaker={"min_calls": 5}) and masked("budget", workspace=False)


@pytest.mark.parametrize("text", [DID_NOT_RUN, "x" * 200_000], ids=["error", "long"])
def test_a_result_for_a_program_is_never_changed(text):
    assert prepared(text, "refund:id", for_program=True, hint="Wait.")[0] == text
