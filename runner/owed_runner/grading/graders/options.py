"""Keys that several kinds of grader share."""

from pydantic import model_validator

from owed_runner.sweep.section import Section


class NoOptions(Section):
    pass


class CaseOptions(Section):
    ignore_case: bool = False

    @model_validator(mode="before")
    @classmethod
    def _takes_the_opposite_key(cls, table: dict[str, object]) -> dict[str, object]:
        """`case_sensitive = false` says the same as `ignore_case = true`."""
        if "case_sensitive" not in table:
            return table
        if "ignore_case" in table or not isinstance(table["case_sensitive"], bool):
            raise ValueError("give either ignore_case or case_sensitive, as true or false")
        rest = {key: value for key, value in table.items() if key != "case_sensitive"}
        return rest | {"ignore_case": not table["case_sensitive"]}
