"""Settings. Each is also an environment variable: its name in capitals, after `ESTIMAND_`."""

import ipaddress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from service.cores import cores
from service.memory import usable_memory


def place_of(store: object) -> object:
    """A store's file, or its database's URL, which may hold a password."""
    if not isinstance(store, str):
        return store
    if store.startswith(("postgresql://", "postgres://")):
        return SecretStr(store)
    if "://" in store:
        raise ValueError("give a file, or a URL that starts with postgresql://")
    return Path(store)


def _share(whole: int, settings: dict[str, Any]) -> int:
    """Each worker's part of what the machine has."""
    return max(1, whole // int(settings.get("workers", 1)))


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ESTIMAND_", env_ignore_empty=True, frozen=True)

    host: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8000
    store: Annotated[Path | SecretStr, BeforeValidator(place_of)] = Path("estimand.db")
    workers: PositiveInt = 1
    cache: Path | None = None
    api_key: SecretStr | None = None
    read_key: SecretStr | None = None
    cors_origins: str = ""
    idle_seconds: PositiveFloat = 300
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)
    ] = "info"
    session_bytes: PositiveInt = 512 * 2**20

    max_body_bytes: PositiveInt = 512 * 2**20
    max_json_depth: PositiveInt = 32
    max_states: PositiveInt = 256
    max_learned: PositiveInt = 64
    max_particles: PositiveInt = 1_000_000
    max_formula_characters: PositiveInt = 2000
    max_terms: PositiveInt = 5000
    max_candidates: PositiveInt = 10_000
    max_columns: PositiveInt = 4096
    max_generated_rows: PositiveInt = 10_000_000
    max_cells: PositiveInt = Field(default_factory=lambda: min(200_000_000, usable_memory() // 64))
    max_seconds: PositiveFloat = 120
    max_workers: PositiveInt = Field(default_factory=lambda own: _share(cores(), own))
    max_streams: PositiveInt = 2048
    max_requests: PositiveInt = 2048
    # NumPy, Polars and Arrow each keep freed memory for their own use, so the share is small.
    max_buffered_bytes: PositiveInt = Field(
        default_factory=lambda own: _share(usable_memory() // 4, own)
    )

    def beyond(self, limit: str) -> str:
        """The end of a sentence that names a limit."""
        return f"over the limit of {getattr(self, limit):,} (ESTIMAND_{limit.upper()})"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
