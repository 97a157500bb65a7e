"""Settings for input: the role of each field, and the parsing of messages and files."""

from itertools import combinations
from typing import Literal, Self

from pydantic import BaseModel, Field, SecretStr, model_validator


class FieldMappingSettings(BaseModel):
    """The role of each input field, named by its dotted path, such as `payment.amount`."""

    label_field: str = Field("label", min_length=1, description="The field that holds the label.")
    id_field: str = Field(
        "id", min_length=1, description="The field that joins an instance to its late label."
    )
    key_field: str | None = Field(
        None,
        description="The field that holds the key in a file. It is never a feature. "
        "The worker takes the key from the Kafka message, unless it repartitions.",
    )
    time_field: str | None = Field(
        None,
        description="The field that holds the event time: ISO 8601 text, a timestamp type, or "
        "epoch seconds, milliseconds, microseconds or nanoseconds. It is never a feature. "
        "Unset: the Kafka record's timestamp in the worker, and none in a file.",
    )
    time_format: str | None = Field(
        None,
        description="The format of `time_field` where it is ambiguous: a `strptime` pattern such "
        "as `%d/%m/%Y %H:%M`, or the unit of an epoch time: `s`, `ms`, `us` or `ns`.",
        pattern=r"^(s|ms|us|ns)$|%",
    )
    prediction_field: str | None = Field(
        None,
        description="The field that holds the output of your own model: a class, a probability "
        "or a number. It is never a feature.",
    )
    context_field: str | None = Field(
        None,
        description="The field that holds the true context, which a backtest scores changes "
        "against. It is never a feature.",
    )
    feature_fields: list[str] = Field(
        [],
        description="The fields that hold features, each with all that is nested in it; "
        "`*` is every other field. Unset: `features` or, in a file without it, the other columns.",
    )
    ignore_fields: list[str] = Field([], description="Fields that are never features.")
    number_fields: list[str] = Field(
        [], description='Features whose text is always a number, even as `"007"` or `"$1,250"`.'
    )
    category_fields: list[str] = Field(
        [], description="Features that are categories, though they look like numbers."
    )

    @model_validator(mode="after")
    def _check_distinct_roles(self) -> Self:
        if self.label_field in (self.id_field, self.key_field):
            raise ValueError("label_field must differ from id_field and key_field")
        roles = ("label_field", "key_field", "time_field", "prediction_field")
        for first, second in combinations(roles, 2):
            if getattr(self, first) and getattr(self, first) == getattr(self, second):
                raise ValueError(f"{first} and {second} must name different fields")
        return self


class EventSettings(FieldMappingSettings):
    """The field mapping, and the deserialization of Kafka messages."""

    max_event_bytes: int = Field(
        1_048_576, ge=1, description="A larger message value goes to the dead-letter topic."
    )
    schema_registry_url: SecretStr | None = Field(
        None,
        description="A Confluent schema registry, for Avro and JSON Schema events. "
        "Put basic credentials in the address: `https://user:password@host`.",
    )
    schema_registry_ca: str | None = Field(
        None, description="A file of CA certificates that the registry's certificate must match."
    )


class FileSettings(FieldMappingSettings):
    """The field mapping, and the parsing of files."""

    header: bool = Field(
        True,
        description="Whether the first row of a CSV file names its columns. With `--no-header` "
        "they are named by position, from `1`.",
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark of a CSV file. Unset: the one that its numbers show."
    )
    encoding: str = Field("utf-8", description="A text file's encoding, such as cp1252 or utf-16.")
    skip_bad_rows: bool = Field(
        False, description="Count and skip a file's bad rows, as the worker would."
    )
