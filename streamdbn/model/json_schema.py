"""The JSON Schema of a model file, made from the classes that validate one."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from streamdbn.documents import OneOrMore, Switch, as_name
from streamdbn.model.schema import SHARED, FeatureEntry, ModelFile, spell_states

_NUMBERS = {"$ref": "#/$defs/Numbers"}
_COUNT = {"type": "integer", "minimum": 1}
_NUMBER_KEYS = ("table", "mean", "sd", "scale", "df", "leak")


class _Generator(GenerateJsonSchema):
    """Adds what the validators accept beyond their fields' types, and what they refuse."""

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        function = schema["function"]["function"]
        if function is as_name:
            return {"type": ["string", "number", "boolean"]}
        if function is spell_states:
            counted = {"type": "object", "additionalProperties": _COUNT, "minProperties": 1, "maxProperties": 1}
            return {"anyOf": [_COUNT, inner | {"items": {"anyOf": [inner["items"], counted]}}]}
        if function is Switch.func:
            return {"anyOf": [{"type": "boolean"}, inner]}
        return {"anyOf": [inner["items"], inner]} if function is OneOrMore.func else inner

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        return super().model_schema(schema) | {"additionalProperties": False}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def model_json_schema() -> JsonSchemaValue:
    schema = ModelFile.model_json_schema(schema_generator=_Generator)
    for name, definition in schema["$defs"].items():
        if name == FeatureEntry.__name__:  # its `scale` is a switch
            continue
        for key in definition["properties"].keys() & _NUMBER_KEYS:
            definition["properties"][key] |= (
                {"anyOf": [_NUMBERS, {"const": SHARED}]} if key in ("mean", "sd", "scale") else _NUMBERS
            )
        if "weights" in definition["properties"]:
            weight = {"anyOf": [_NUMBERS, {"const": SHARED}]}
            definition["properties"]["weights"]["anyOf"][0]["additionalProperties"] = weight
    schema["$defs"]["Numbers"] = {
        "type": ["number", "array", "object"],
        "items": _NUMBERS,
        "additionalProperties": _NUMBERS,
    }
    return {"$schema": _Generator.schema_dialect, **schema, "title": "streamdbn model"}
