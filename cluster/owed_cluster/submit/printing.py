"""A manifest as YAML that every parser reads alike."""

import re

import yaml

from owed_runner.jobs.backend import Manifest

_PLAIN = re.compile(r"[A-Za-z/][\w./:-]*\w", re.ASCII)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    """kubectl takes `y` for true and `1e3` for a number, and PyYAML would leave both bare."""
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if _PLAIN.fullmatch(text) else '"')


_Dumper.add_representer(str, _text)


def as_yaml(manifest: Manifest) -> str:
    return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, width=1 << 20)
