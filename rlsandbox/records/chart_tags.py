"""The tags that give each problem charts of its own. TensorBoard draws every run that has a tag on one chart.

It opens with the first two groups of tags in the alphabet, so "agents" and "by seed" come before all others.
"""

from rlsandbox.records.manifest import Group

SEED_COUNT = "seeds/finished"


def chart_name(group: Group) -> str:
    """Shared by the groups whose curves can be compared, such as "CartPole-v1 (steps)"."""
    parts = [group.problem, group.panel, "search" if group.search else ""]
    return ", ".join(filter(None, parts)) + (f" ({group.unit}s)" if group.unit else "")


def comparison_tag(group: Group) -> str:
    """Where a mean run repeats its headline."""
    return f"{'search' if group.search else 'agents'}/{_headline_chart(group)}"


def seed_tag(group: Group) -> str:
    """Where a seed's run repeats its headline."""
    return f"{'search by seed' if group.search else 'by seed'}/{_headline_chart(group)}"


def detail_tag(group: Group, tag: str) -> str:
    """Where a mean run repeats any tag."""
    return f"details of {chart_name(group)}/{tag}"


def band_chart(group: Group, tag: str) -> str:
    """Custom Scalars takes what follows the first "(" for the run's name, and then draws no line."""
    return f"{chart_name(group)}/{tag}".replace("(", "[").replace(")", "]")


def band_tags(tag: str) -> tuple[str, str, str]:
    return f"mean/{tag}", f"mean_low/{tag}", f"mean_high/{tag}"


def _headline_chart(group: Group) -> str:
    return chart_name(group) + ("" if group.headline == "eval/return" else f": {group.headline}")
