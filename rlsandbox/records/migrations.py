"""Brings a manifest of an earlier format up to the present one, in memory. Reading never rewrites a folder."""

from typing import Any

from rlsandbox.records.archive import FORMAT_VERSION


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["format_version"] == 1:
        manifest = _from_version_1(manifest)
    return manifest | {"format_version": FORMAT_VERSION}  # version 3 changed only saved agents


def _from_version_1(manifest: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept in `notes` both what is now a field of a group and what is now its `details`."""
    groups = []
    for group in manifest["groups"]:
        details = dict(group["notes"])
        fields = {name: details.pop(name) for name in ("search", "starts_from", "unit") if name in details}
        inputs = dict(details.pop("protocol"))
        if manifest["study"] == "transfer":
            inputs["the tasks"] = inputs.pop("env")
            shares = details["baseline"] is not None and details["role"] != "held-out"
            details |= {"rivals": [], "shares": shares, "log_axis": fields["unit"] == "sample"}
        protocol = {"budget": inputs.pop("budget"), "inputs": inputs}
        fields |= _chart_fields(manifest, group["learner"], details)
        groups.append({**group, **fields, **_split(group["identity"]), "protocol": protocol, "details": details})
    return {**manifest, "format_version": 2, "details": manifest["notes"], "groups": groups}


def _split(identity: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept fingerprints in the identity."""
    stated, found = dict(identity), {}
    for name in identity:
        if "code" in name or name in ("inputs", "version of"):
            found[name] = stated.pop(name)
    if "env" in stated:
        stated["env"] = dict(stated["env"])
        found["the env"] = stated["env"].pop("code and attributes")
    return {"identity": stated, "fingerprints": {name: str(value) for name, value in found.items()}}


def _chart_fields(manifest: dict[str, Any], learner: str, details: dict[str, Any]) -> dict[str, str]:
    """Version 1 had no `panel` or `headline`."""
    if manifest["study"] == "transfer":
        return {"panel": "pretraining" if details["pretraining_only"] else f"{details['role']} tasks"}
    if manifest["study"] == "exploration":
        return {"headline": "clusters/silhouette" if learner == "k-means" else "map/explained_variance"}
    if manifest["study"] == "comparison":
        first, *others = details["targets"]
        classes, errors = len(first["classes"]), ["r2", "mae", "mse"]
        metrics = ["accuracy", "roc_auc", "log_loss", *(errors if classes == 2 else [])] if classes else errors
        metric = manifest["notes"]["metric"] if manifest["notes"]["metric"] in metrics else metrics[0]
        return {"headline": f"score/{metric}" + (f"/{first['name']}" if others else "")}
    return {}
