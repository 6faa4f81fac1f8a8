"""The base class of note records, and their constrained numeric field types."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, model_serializer

Weight = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
MeanCount = Annotated[float, Field(ge=0, lt=2**63)]
Proportion = Annotated[float, Field(ge=0, le=1 + 1e-9)]  # sums of weights may round upwards
DesignEffect = Annotated[float, Field(gt=0)]
Interval = Annotated[list[float], Field(min_length=2, max_length=2)]


class NoteRecord(BaseModel):
    model_config = ConfigDict(
        frozen=True, strict=True, extra="allow", allow_inf_nan=False, defer_build=True
    )

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def to_json_data(self) -> dict[str, Any]:
        """Return the record as JSON-like data, without the fields that were never set."""
        return self.model_dump(by_alias=True, exclude_unset=True)


class OrderedRecord(NoteRecord):
    """A record whose stored layout differs from the order in which its fields are declared."""

    trailing_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that are stored after those of subclasses, and after undeclared ones."""
    omits_defaults: ClassVar[bool] = True

    @model_serializer(mode="wrap")
    def _arrange_fields(self, serialize: Any) -> dict[str, Any]:
        data, fields = serialize(self), type(self).model_fields
        ordered = sorted(data.items(), key=lambda item: item[0] in self.trailing_fields)
        return {
            name: value
            for name, value in ordered
            if not (self.omits_defaults and name in fields and value == fields[name].default)
        }
