"""`toolmend schema`: the policy's JSON Schema, for editors.

It describes the file as people write it, so it takes all that `toolmend check` takes. Only `check` knows the rules
that involve two keys.
"""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, NoDefault
from pydantic_core import core_schema

from proxy.app.policy_descriptions import DESCRIPTIONS
from proxy.core.policy.settings import Policy
from proxy.server.policy_file import TEXT_KEYS

_NUMBER_AS_TEXT = r"^\s*[-+]?[0-9_.]+([eE][-+]?[0-9]+)?\s*$"
_FLAG_WORDS = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "0", "1")
_FLAG_AS_TEXT = "^({})$".format("|".join("".join(f"[{c}{c.upper()}]" for c in word) for word in _FLAG_WORDS))
_SHORT_FORMS = {"once": ["boolean"], "by": ["string", "number"]}  # which validators spell out


class _AsWritten(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        """An editor would type out a whole section's default."""
        default = super().get_default_value(schema)
        return default if isinstance(default, str | int | float) else NoDefault

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"type": ["boolean", "string", "integer"], "pattern": _FLAG_AS_TEXT, "minimum": 0, "maximum": 1}

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return super().int_schema(schema) | {"type": ["integer", "string"], "pattern": _NUMBER_AS_TEXT}

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": _NUMBER_AS_TEXT}


def policy_schema() -> dict[str, Any]:
    schema = Policy.model_json_schema(schema_generator=_AsWritten)
    for section in (schema, *schema["$defs"].values()):
        title = section.pop("title")
        section.pop("description", None)
        if "required" not in section:  # with all its keys commented out, a section is null
            section["type"] = ["object", "null"]
        for key, one in section["properties"].items():
            if key in TEXT_KEYS:
                _allow_unquoted(one)
            elif one.get("type") == "object":
                one["type"] = ["object", "null"]
            _rename_bounds(one)
            if about := DESCRIPTIONS.get(f"{title}.{key}") or DESCRIPTIONS.get(key):
                one["description"] = about
            if key in _SHORT_FORMS:
                section["properties"][key] = {"anyOf": [one, {"type": _SHORT_FORMS[key]}]}
    return {"$schema": _AsWritten.schema_dialect, "title": "toolmend policy", **schema}


def _allow_unquoted(schema: Any) -> None:
    """Under these keys the policy reads `404` or `true` as text, and an editor does not."""
    if isinstance(schema, dict) and schema.get("type") == "string":
        schema["type"] = ["string", "number", "boolean"]
    elif isinstance(schema, dict | list):
        for inner in schema.values() if isinstance(schema, dict) else schema:
            _allow_unquoted(inner)


def _rename_bounds(schema: dict[str, Any]) -> None:
    """Pydantic leaves its own names on the bounds of a type that has a validator."""
    for one in (schema, *schema.get("anyOf", ())):
        for own, standard in (("ge", "minimum"), ("gt", "exclusiveMinimum"), ("le", "maximum")):
            if own in one:
                one[standard] = one.pop(own)
