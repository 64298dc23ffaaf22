"""Writing a manifest as YAML that every parser reads alike, for `owed submit --print`, which alone needs PyYAML."""

import re

import yaml

from owed_runner.jobs.backend import Manifest

_UNQUOTED = re.compile(r"[A-Za-z/][\w./:-]*\w", re.ASCII)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_string(dumper: _Dumper, text: str) -> yaml.Node:
    """Quote all but plain words. kubectl reads `y` as true and `1e3` as a number, and PyYAML would leave both bare."""
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if _UNQUOTED.fullmatch(text) else '"')


_Dumper.add_representer(str, _represent_string)


def as_yaml(manifest: Manifest) -> str:
    return yaml.dump(manifest, Dumper=_Dumper, sort_keys=False, width=1 << 20)
