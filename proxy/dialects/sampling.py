"""How a later attempt is sampled. Only what the request sets itself is changed, since some models refuse the rest."""

from proxy.core.loop.steps import Purpose, Send
from proxy.dialects.base import Json

SECOND_SAMPLE_TEMPERATURE = 0.7  # where the request's own is 0, at which two samples would always agree


def sampling_changes(fields: Json, send: Send) -> Json:
    changes: Json = {}
    if send.sample and type(fields.get("seed")) is int:
        changes["seed"] = fields["seed"] ^ send.sample
    if send.purpose is Purpose.CONFIRM and fields.get("temperature") == 0:
        changes["temperature"] = SECOND_SAMPLE_TEMPERATURE
    return changes
