import pytest

from proxy.dialects.rewrites.blame import UNWANTED, blame_in


def causes_in(status, message, code, param):
    return blame_in({"message": message, "code": code, "param": param}, status).causes - {
        UNWANTED,
        "twice",
        "no_properties",
    }


WORDINGS = {
    "schema": [
        "Invalid schema for function 'f': In context=('properties', 'response_format'), array schema missing items.",
        "tools.3.custom.input_schema: JSON schema is invalid.",
        "* GenerateContentRequest.tools[0].function_declarations[2].parameters.properties: should be non-empty",
        "Unable to submit request because `f` functionDeclaration `parameters.a` schema specified other fields",
        "tools.function.parameters is not a valid moonshot flavored json schema",
        "Failed to initialize samplers: failed to parse grammar",
        "JSON Schema not supported: could not understand the instance `{}`.",
        "Tool 0 function has invalid 'parameters' schema: 3 is not valid",
    ],
    "name": [
        "Invalid 'tools[0].function.name': string does not match pattern.",
        "Invalid 'tools[4].name': string too long.",
        "Tool name 'a.b' contains invalid characters",
        "tools.2.custom.name: String should have at most 64 characters",
        "tools[0].function_declarations[3].name: Invalid function name. Must start with a letter or an underscore.",
        "Function name was a.b but must be a-z, A-Z, 0-9, or contain underscores and dashes",
        "Value 'a.b' at 'toolConfig.tools.1.member.toolSpec.name' failed to satisfy constraint",
    ],
    "forced_choice": [
        "Thinking mode does not support this tool_choice",
        "Required tool choice cannot be used with thinking",
        "tool_choice 'specified' is incompatible with thinking enabled",
        "The tool_choice parameter does not support being set to required or object in thinking mode",
        "Thinking may not be enabled when tool_choice forces tool use.",
        "Invalid tool_choice type: 'object'. Supported string values: none, auto, required",
        "No endpoints found that support the provided 'tool_choice' value.",
    ],
    "surrogate": ["no low surrogate in string: line 1", "'utf-8' codec can't encode: surrogates not allowed"],
    "tools": [
        "library/small:1b does not support tools",
        '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
        "tools param requires --jinja flag",
        "Unknown parameter: 'tools'.",
        "Extra inputs are not permitted, field: 'tools'",
        "tools: Extra inputs are not permitted",
        "No endpoints found that support tool use.",
        "`tool calling` is not supported with this model",
        "tools is not supported in this model.",
        "deepinfra error: Tool calling is not supported for model: m",
        "Functions are not supported for this API version or this model version.",
        "Function calling is not enabled for models/gemma",
        "This model doesn't support tool use.",
        "The model does not support tool use or function calling but tools or tool_choice have been specified",
    ],
    "too_many_tools": [
        "Invalid 'tools': array too long. Expected an array with maximum length 128",
        "'tools' : maximum number of items is 128",
        "Maximum tools limit reached. 400 tools have been provided but the maximum is 350",
    ],
    "system_role": [
        "System role not supported",
        "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
        "Developer instruction is not enabled for models/gemma",
        "Conversation roles must alternate user/assistant/user/assistant/...",
    ],
}


@pytest.mark.parametrize(("kind", "message"), [(kind, one) for kind, many in WORDINGS.items() for one in many])
def test_a_wording_names_what_is_refused(kind, message):
    assert all(kind in causes_in(status, message, "", "") for status in (400, 404, 422, 500))


@pytest.mark.parametrize(
    "message",
    [
        '"small:1b" does not support thinking',
        "Unsupported parameter: 'parallel_tool_calls' is not supported with this model.",
        "Parallel tool calls are not supported",
        "This model does not support parallel tool calls",
        "Hosted tool 'web_search' is not supported with this model.",
        "web_search tools are not supported",
        "Strict mode for tools is not supported",
        "Function calling with a response mime type: 'application/json' is unsupported",
        "Tools are not supported with streaming",
        "This model doesn't support tool use in streaming mode.",
        "Invalid schema for response_format 'plan': 'required' is missing",
        "response_format: JSON schema conversion failed",
        "'tool_choice' is only allowed when 'tools' are specified.",
        "tools: Tool names must be unique.",
        "Unknown parameter: 'tools[0].cache'.",
        "",
    ],
)
def test_a_look_alike_is_no_refusal(message):
    assert causes_in(400, message, "", "") == frozenset()


def test_the_code_and_the_parameter_count():
    assert causes_in(400, "Too long.", "string_above_max_length", "tools[1].function.name") == {"name"}
    assert causes_in(400, "Schema validation failed", "", "response_format") == frozenset()
    assert causes_in(400, "Unsupported JSON schema fields", "wrong_api_format", "response_format") == {"schema"}


def test_a_bad_call_of_the_model_is_no_refusal_whatever_it_quotes():
    assert causes_in(400, "Failed to call a function: invalid function name", "tool_use_failed", "") == frozenset()


@pytest.mark.parametrize("status", [200, 401, 429, 503])
def test_other_statuses_are_no_refusal(status):
    assert causes_in(status, "m does not support tools", "", "") == frozenset()
