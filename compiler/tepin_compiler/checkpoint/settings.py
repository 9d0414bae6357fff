"""Typed access to `config.json`. A setting that changes the result is honoured or refused by name."""

from collections.abc import Mapping
from typing import Any, NoReturn

from tepin_spec.errors import InputError

from .source import Source


class Settings:
    """One JSON object's values. Each getter takes the default that applies when the key is absent."""

    def __init__(self, values: Mapping[str, Any], where: str) -> None:
        self.values = values
        self.where = where

    def refuse(self, key: str, reason: str) -> NoReturn:
        shown = repr(self.values[key]) if key in self.values else "missing"
        raise InputError(f"{self.where}: {key} is {shown if len(shown) < 80 else 'set'}; {reason}")

    def count(self, key: str, default: int | None = None, *, low: int = 1, high: int = 1 << 30) -> int:
        value = self.values.get(key)
        value = default if value is None else value
        if type(value) is not int or not low <= value <= high:
            self.refuse(key, f"it must be a whole number from {low} to {high:,}")
        return value

    def optional_count(self, key: str, default: int | None, *, high: int = 1 << 30) -> int | None:
        """As `count`, where an explicit null differs from an absent key."""
        return None if self.values.get(key, default) is None else self.count(key, default, high=high)

    def number(self, key: str, default: float | None = None, *, zero: bool = False) -> float:
        value = self.values.get(key, default)
        if type(value) not in (int, float) or not 0 <= value < 1e38 or not (zero or value):
            self.refuse(key, "it must be a positive number")
        return float(value)

    def flag(self, key: str) -> bool:
        if (value := self.values.get(key)) is not None and type(value) is not bool:
            self.refuse(key, "it must be true or false")
        return bool(value)

    def require(self, key: str, *allowed: object) -> None:
        """Refuses any value of `key` but null and those allowed."""
        if self.values.get(key) not in (None, *allowed):
            supported = " or ".join(map(repr, allowed))
            self.refuse(key, f"Tepin supports only {supported}" if allowed else "Tepin does not support it")

    def section(self, key: str) -> "Settings":
        values = self.values.get(key) or {}
        if not isinstance(values, dict):
            self.refuse(key, "it must be an object")
        return Settings(values, f"{self.where}, {key}")

    def tokens(self, key: str) -> tuple[int, ...]:
        value = self.values.get(key)
        tokens = [] if value is None else value if isinstance(value, list) else [value]
        if any(type(token) is not int for token in tokens):
            self.refuse(key, "it must be a token id or a list of them")
        return tuple(dict.fromkeys(token for token in tokens if token >= 0))  # -1 stands for none


def read_settings(source: Source) -> tuple[Settings, tuple[int, ...]]:
    """The model's settings, and its end tokens: those of `generation_config.json` if it has any."""
    if (values := source.read_json("config.json", needed=True)) is None:
        raise InputError(f"{source.label} has no config.json. Give a folder that save_pretrained wrote.")
    settings = Settings(values, f"config.json of {source.label}")
    generation = Settings(
        source.read_json("generation_config.json") or {}, f"generation_config.json of {source.label}"
    )
    return settings, generation.tokens("eos_token_id") or settings.tokens("eos_token_id")
