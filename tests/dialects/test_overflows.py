import pytest

from proxy.core.values import Overflow
from proxy.dialects.overflows import overflow_in
from proxy.dialects.rewrites.blame import blame_in

BOTH, LIMIT, NEITHER = Overflow(4096, 9000), Overflow(4096), Overflow()


@pytest.mark.parametrize(
    ("message", "overflow"),
    [
        ("Input prompt (9000 tokens) is too long and exceeds limit of 4096", BOTH),
        ("input (9000 tokens) is larger than the max context size (4096 tokens). skipping", BOTH),
        ("Requested tokens (9000) exceed context window of 4096", BOTH),
        ("Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)", BOTH),
        ("the input token count is 9000 but model only supports up to 4096", BOTH),
        ("Prompt 9000 > 4096 maximum context length", BOTH),
        ("too many tokens: total number of tokens in the prompt cannot exceed 4096 - received 9000", BOTH),
        ("the number of input tokens 9000 cannot exceed the total tokens limit 4096 for this model", BOTH),
        ("Prompt length 9000 is greater than max_seq_len 4096", BOTH),
        ("number of input tokens (9000) has exceeded max_prompt_tokens (4096) limit.", BOTH),
        ("when context the overflows. However, the model is loaded with context length of only 4096 tokens", LIMIT),
        ("Request body too large for small model. Max size: 4096 tokens.", LIMIT),
        ("input and maximum output tokens (9000) exceeded this model context window limit (4096).", LIMIT),
        ("You passed 4097 input tokens. However, the model's context length is only 4096 tokens", LIMIT),
        ("prompt + max_tokens (9000) exceeds the model's maximum context length (4096)", LIMIT),
        ("This model's maximum context length is 128k tokens.", NEITHER),
        ("max_tokens must be at least 1, got -4904.", NEITHER),
        ("litellm.ContextWindowExceededError: no room", NEITHER),
        ("Your input exceeds the model's context window", NEITHER),
        ("prompt is too long: 9000 tokens > 4096 maximum (request id: 20260101abc)", BOTH),
        ("Prompt contains 9000 tokens and 0 draft tokens, too large for model with 4096 maximum context length", BOTH),
        ("invalid params, context window exceeds limit (2013)", NEITHER),
        ("Context size has been exceeded.", NEITHER),
        ("body.max_tokens: Input should be less than or equal to 8192", None),
        ("body.max_completion_tokens: Extra inputs are not permitted", None),
        ("Invalid schema for function 'f': In context=(), 'maxLength' is not permitted.", None),
        ("Your account's monthly tokens limit has been reached", None),
        ("max_tokens must be at least 1, got 0.", None),
        ("max_tokens 50000 exceeds the context window of 32768", None),
        ("Field required [type=missing, input_value='prompt is too long', input_type=str]", None),
    ],
)
def test_what_a_wording_tells(message, overflow):
    assert overflow_in(blame_in(error := {"message": message}, 400), error, 400) == overflow
