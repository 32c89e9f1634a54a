"""Brings a manifest of an earlier format up to the present one, in memory. Reading never rewrites a folder."""

from typing import Any


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["format_version"] == 1:
        manifest = _from_version_1(manifest)
    return manifest


def _from_version_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept in `notes` both what is now a field of a group and what is now its `details`."""
    groups = []
    for group in manifest["groups"]:
        details = dict(group["notes"])
        fields = {name: details.pop(name) for name in ("search", "starts_from", "unit") if name in details}
        inputs = dict(details.pop("protocol"))
        protocol = {"budget": inputs.pop("budget"), "inputs": inputs}
        groups.append({**group, **fields, "protocol": protocol, "details": details})
    return {**manifest, "format_version": 2, "details": manifest["notes"], "groups": groups}
