"""What every table of a sweep file is made of."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo


class Section(BaseModel):
    """A table of the file. It takes no unknown key and converts no value."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, defer_build=True, allow_inf_nan=False, serialize_by_alias=True
    )

    def pick(self, keys: Iterable[str]) -> dict[str, Any]:
        """Some plain values. `model_dump` would first build a schema, which takes longer than a plan's own work."""
        return {key: getattr(self, key) for key in sorted(keys)}

    @classmethod
    def known_keys(cls) -> dict[str, FieldInfo]:
        """Its fields, as a sweep writes them."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}


Text = Annotated[str, Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
