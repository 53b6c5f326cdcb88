"""Explicit mappings between dataclass fields and stored JSON keys, so that renaming a field cannot change a file."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Protocol


class Codec(Protocol):
    """Converts a value to and from its JSON-serializable form."""

    def encode(self, value: Any, /) -> Any: ...

    def decode(self, json_value: Any, /) -> Any: ...


class RecordFormat[T]:
    """The codec of a dataclass. A field whose key is missing from the stored record takes its default."""

    def __init__(self, record_type: type[T], field_by_key: Mapping[str, str], **codec_by_field: Codec) -> None:
        """Map each stored key to a field of `record_type`, and validate that `field_by_key` covers every field.

        `codec_by_field` has the codecs of nested records.
        """
        field_names = {field.name for field in dataclasses.fields(record_type)}  # type: ignore[arg-type]
        if mismatches := field_names ^ set(field_by_key.values()):
            raise TypeError(f"The stored keys of {record_type.__name__} do not match its fields: {sorted(mismatches)}.")
        self._record_type, self._field_by_key, self._codec_by_field = record_type, field_by_key, codec_by_field

    def encode(self, record: T) -> dict[str, Any]:
        json_value = {}
        for key, name in self._field_by_key.items():
            value, codec = getattr(record, name), self._codec_by_field.get(name)
            json_value[key] = codec.encode(value) if codec and value is not None else value
        return json_value

    def decode(self, json_value: Any) -> T:
        """Decode `json_value`. Raise `ValueError` for an unknown or missing key, or an invalid structure."""
        try:
            values = {self._field_by_key[key]: value for key, value in json_value.items()}
            for name, codec in self._codec_by_field.items():
                if values.get(name) is not None:
                    values[name] = codec.decode(values[name])
            return self._record_type(**values)
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"Invalid stored {self._record_type.__name__}: {error!r}.") from error


@dataclasses.dataclass(frozen=True)
class ListOf:
    """The codec of a list, which applies `item_codec` to each item."""

    item_codec: Codec

    def encode(self, items: list) -> list:
        return list(map(self.item_codec.encode, items))

    def decode(self, json_value: list) -> list:
        return list(map(self.item_codec.decode, json_value))


@dataclasses.dataclass(frozen=True)
class DictOf:
    """The codec of a dict, which applies `value_codec` to each value."""

    value_codec: Codec

    def encode(self, values: dict) -> dict:
        return {key: self.value_codec.encode(value) for key, value in values.items()}

    def decode(self, json_value: dict) -> dict:
        return {key: self.value_codec.decode(value) for key, value in json_value.items()}
