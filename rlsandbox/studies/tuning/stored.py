"""What a search stores for its results."""

from rlsandbox.records.manifest import Details


class SearchDetails(Details):
    searched: list[str]
    """The names of the settings."""
    trials: int


class WinnerDetails(Details):
    trial: int
    """Counted from 1."""
