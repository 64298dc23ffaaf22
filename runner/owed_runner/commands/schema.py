"""`owed schema`: a JSON Schema of the sweep file, for editors to complete and check it.

It is generated from the classes that validate a sweep, and describes the file as it is written: with `[defaults]`,
presets and short forms. It accepts every sweep that owed accepts. Rules that span several keys are left to `owed plan`.
"""

from typing import Any, TypeAlias

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from owed_runner.grading.extractors import NAMED
from owed_runner.grading.graders import KINDS, grader_class
from owed_runner.grading.graders.base import CaseOptions
from owed_runner.models.engines import ENGINES
from owed_runner.sweep import presets
from owed_runner.sweep.benchmark_section import ACCURACY_EXTRACTORS
from owed_runner.sweep.schema import SweepSection
from owed_runner.sweep.section import FunctionSection, Section, json_schema_of

_Schema: TypeAlias = dict[str, Any]
_DIALECT = "http://json-schema.org/draft-07/schema#"
"""The latest draft of JSON Schema that all TOML editors read."""
_REFERENCE = "#/definitions/{model}"
_COMMON_SAMPLING = {
    **dict.fromkeys(("temperature", "top_p", "min_p", "repetition_penalty", "presence_penalty"), "number"),
    **dict.fromkeys(("max_tokens", "top_k", "seed"), "integer"),
    "stop": ["string", "array"],
}


class _Generator(GenerateJsonSchema):
    """Writes what TOML can hold, which has no null, and adds each table's other spellings."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        has_default = schema.get("default") not in (None, [], {})
        return super().default_schema(schema) if has_default else self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        table, section = super().model_schema(schema), schema["cls"]
        keys = table["properties"]
        del table["title"]
        for name, field in section.model_fields.items():
            for alias in getattr(field.validation_alias, "choices", ()):
                keys.setdefault(alias, keys[name])
        if issubclass(section, CaseOptions):
            keys["case_sensitive"] = {"type": "boolean"}
        if issubclass(section, FunctionSection):
            keys["python"] = keys["function"]
            del table["required"]
        if "sampling" in keys:
            keys["sampling"]["properties"] = {key: {"type": kind} for key, kind in _COMMON_SAMPLING.items()}
        return table if section.short_form is None else {"anyOf": [json_schema_of(section.short_form), table]}


def sweep_schema() -> _Schema:
    """The schema, as JSON's types."""
    options = {kind: grader_class(kind).options for kind in KINDS}
    sections: list[type[Section]] = [SweepSection, *dict.fromkeys(options.values())]
    names, document = models_json_schema(
        [(each, "validation") for each in sections], ref_template=_REFERENCE, schema_generator=_Generator
    )
    tables: _Schema = document["$defs"]

    def take(section: type[Section]) -> _Schema:
        table: _Schema = tables[names[section, "validation"]["$ref"].rpartition("/")[2]]
        return table

    sweep, by_kind = take(SweepSection), {kind: take(section) for kind, section in options.items()}
    tables = {name: table for name, table in tables.items() if table not in (sweep, *by_kind.values())}
    _add_names(tables)
    _add_grader_options(tables["GraderSection"], by_kind)
    sweep["properties"]["defaults"] = _defaults(tables)
    return {"$schema": _DIALECT, "title": "A sweep of owed", **sweep, "definitions": tables}


def _add_names(tables: _Schema) -> None:
    """List the engines, presets and extractors. A preset or a default can give any key, so none is required."""
    model, benchmark = tables["ModelSection"], tables["BenchmarkSection"]
    model["properties"]["engine"] = {"enum": list(ENGINES)}
    versions = [each for name in presets.names() for each in ([name] if "@" in name else [name, f"{name}@1"])]
    benchmark["properties"]["preset"] = {"enum": versions}
    del benchmark["required"], tables["FewShotSection"]["anyOf"][1]["required"]
    extractor = tables["ExtractSection"]["anyOf"]
    extractor[0] = extractor[1]["properties"]["kind"] = {"enum": list(NAMED)}


def _add_grader_options(grader: _Schema, by_kind: dict[str, _Schema]) -> None:
    """Give each kind of grader a table of its own, with the common keys and its options."""
    by_kind = by_kind | dict.fromkeys(ACCURACY_EXTRACTORS, by_kind["exact"])
    common = grader["anyOf"][1]["properties"]
    grader["anyOf"] = [{"enum": [kind for kind, table in by_kind.items() if "required" not in table]}]
    grader["anyOf"] += [
        {
            "type": "object",
            "properties": common | table["properties"] | {"kind": {"const": kind}},
            "required": ["kind", *table.get("required", ())],
            "additionalProperties": False,
        }
        for kind, table in by_kind.items()
    ]


def _defaults(tables: _Schema) -> _Schema:
    """The schema of `[defaults]`. A bare key is a model's if models have such a key, and otherwise a benchmark's."""
    model, benchmark = tables["ModelSection"]["properties"], tables["BenchmarkSection"]["properties"]
    keys = {key: value for key, value in (benchmark | model).items() if key != "preset"}
    for name, section in (("model", "ModelSection"), ("benchmark", "BenchmarkSection")):
        for key in (name, f"{name}s"):
            table = {"$ref": _REFERENCE.format(model=section)}
            keys[key] = {"anyOf": [keys[key], table]} if key in keys else table
    description = "Keys that all models or all benchmarks share."
    return {"description": description, "type": "object", "properties": keys, "additionalProperties": False}
