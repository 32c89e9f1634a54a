"""What a search stores for its results."""

from typing import Any

from pydantic import Field

from rlsandbox.records.identity import plain_differences
from rlsandbox.records.manifest import Details


class SearchDetails(Details):
    searched: list[str]
    """The names of the settings."""
    space: dict[str, Any] = Field(default={})
    """Their ranges or choices."""
    trials: int

    def differences_from(self, new: "SearchDetails") -> list[str]:
        if self.searched != new.searched:
            return [f"it searched {', '.join(self.searched)}, in that order"]
        return plain_differences(self.space or new.space, new.space).stated


class WinnerDetails(Details):
    trial: int
    """Counted from 1."""
    among: int | None = None
    """The number of trials then. A longer search may have been started since."""
