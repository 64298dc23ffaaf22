"""Laying a user's patch over a manifest."""

from typing import Any, TypeAlias

Table: TypeAlias = dict[str, Any]
"""A Kubernetes object or a part of one, which the API server checks."""
_NAMES = ("groupName", "mountPath", "name")


def patched(base: Any, patch: Any) -> Any:
    """Tables merge, and so do lists of named things, like containers. Anything else is replaced."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: patched(base.get(key), value) for key, value in patch.items()}
    if isinstance(base, list) and isinstance(patch, list) and patch:
        for key in _NAMES:
            if all(isinstance(each, dict) and isinstance(each.get(key), str) for each in base + patch):
                return list(patched({each[key]: each for each in base}, {each[key]: each for each in patch}).values())
    return patch
