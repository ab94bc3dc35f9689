"""How a later attempt is sampled. Only what the request sets itself is changed, since some models refuse the rest."""

from proxy.core.loop.commands import Prompt
from proxy.dialects.base import Json

SECOND_SAMPLE_TEMPERATURE = 0.7  # where the request's own is 0, at which two samples would always agree


def sampling_changes(fields: Json, prompt: Prompt) -> Json:
    changes: Json = {}
    if prompt.sample and type(fields.get("seed")) is int:
        changes["seed"] = fields["seed"] ^ prompt.sample
    if prompt.constraint and prompt.constraint.second_sample and fields.get("temperature") == 0:
        changes["temperature"] = SECOND_SAMPLE_TEMPERATURE
    return changes
