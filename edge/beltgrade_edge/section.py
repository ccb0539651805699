"""What every table of the board's config has in common."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator

# Far beyond any belt, yet near enough that no sum or ratio of two overflows.
Positive = Annotated[float, Field(ge=1e-6, le=1e9)]
NonNegative = Annotated[float, Field(ge=0, le=1e9)]
Whole = Annotated[int, Field(gt=0, le=10**9)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        known = list(cls.model_fields)
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                near = [name for name in known if name.startswith(f"{key.lower()}_")]
                near = near or get_close_matches(key.lower(), known, n=1)
                cure = f"did you mean {near[0]!r}?" if near else f"use one of {', '.join(known)}"
                raise ValueError(f"unknown key {key!r}; {cure}")
        return table


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    if "\0" in str(path):
        raise ValueError("a path cannot hold a null character")
    try:
        return folder / path.expanduser()
    except RuntimeError as error:
        raise ValueError(
            f"there is no home folder {path.parts[0]!r}; write the path out"
        ) from error


# A relative path starts at the config's folder, wherever the command was started.
ConfigPath = Annotated[Path, AfterValidator(_beside_config)]
