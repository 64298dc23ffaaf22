"""The embedded Ray refuses a Ray that it can't confine, and no other source file depends on Ray's internals."""

import ast
import re
import tomllib
from pathlib import Path
from unittest import mock

import pytest

from owed_loaders.errors import InputError

ROOT = Path(__file__).parents[2]
PUBLIC_MODULES = {"ray", "ray.exceptions", "ray.job_config", "ray.util.scheduling_strategies"}


@pytest.fixture
def embedded(monkeypatch):
    """The module, in which making a folder or starting a process fails the test."""
    from owed_cluster import embedded

    for name in ("tempfile", "reaper", "init_ray"):
        too_late = mock.Mock(side_effect=AssertionError("it went on to start Ray"))
        monkeypatch.setattr(embedded, name, mock.Mock(side_effect=too_late, mkdtemp=too_late, gettempdir=too_late))
    return embedded


def refusal(embedded):
    with pytest.raises(InputError, match=r"give --address, or install a release of Ray from 2\.\d+ to 2\.\d+") as error:
        embedded.embedded_ray().__enter__()
    return str(error.value)


@pytest.mark.parametrize("version", ["2.6.1", "2.49.2", "3.0.0.dev0"])
def test_an_untested_ray_is_refused_before_anything_starts(embedded, monkeypatch, version):
    monkeypatch.setattr("ray.__version__", version)

    assert re.search(f"won't start Ray {version} .* has not been tested", refusal(embedded))


@pytest.mark.parametrize(
    "name", ["ray._private.node.Node.start_api_server", "ray._private.ray_constants.ENABLE_RAY_CLUSTER"]
)
def test_a_ray_that_lacks_a_switch_is_refused_before_anything_starts(embedded, monkeypatch, name):
    monkeypatch.delattr(name)

    assert f"cloud metadata addresses: it has no {name}." in refusal(embedded)


def test_the_dependency_allows_exactly_the_tested_versions(embedded):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    ((first, end),) = re.findall(r"^ray>=2\.(\d+),<2\.(\d+)$", "\n".join(dependencies), re.MULTILINE)

    assert tuple(f"2.{minor}" for minor in range(int(first), int(end))) == embedded.TESTED_VERSIONS


def private_uses(source):
    """Imports of Ray's other modules, and dotted names in strings that lead to its private ones.

    An object's type is not known here, so in a file that imports Ray these count too: any underscore argument, any
    underscore attribute of something other than `self`, and any subclass of one of Ray's classes.
    """
    nodes = list(ast.walk(ast.parse(source)))
    imports = [(each.name, each) for node in nodes if isinstance(node, ast.Import) for each in node.names]
    imports += [(node.module or "", each) for node in nodes if isinstance(node, ast.ImportFrom) for each in node.names]
    imports = [(module, each) for module, each in imports if module.split(".")[0] == "ray"]
    rays_names = {each.asname or each.name.split(".")[0] for _, each in imports}
    found = [f"{module}:{each.name}" for module, each in imports if module not in PUBLIC_MODULES or each.name[0] == "_"]
    for node in nodes:
        match node:
            case ast.Constant(str(text)) if re.match(r"ray(\.\w+)*\._|__ray_", text):
                found.append(text)
            case ast.Attribute(attr=name) if name.startswith("__ray_"):
                found.append(name)
            case ast.Attribute(owner, name) if imports and name[0] == "_" and not name.endswith("__"):
                found += [] if ast.unparse(owner) == "self" else [name]
            case ast.keyword(str(name)) if imports and name[0] == "_":
                found.append(name)
            case ast.ClassDef(name, bases) if any(ast.unparse(base).split(".")[0] in rays_names for base in bases):
                found.append(name)
    return found


def test_only_the_embedded_ray_uses_a_private_name_of_rays():
    files = [path for folder in ("owed", "cluster", "runner", "loaders") for path in (ROOT / folder).rglob("*.py")]
    sources = {str(path.relative_to(ROOT)): path.read_text() for path in files}

    uses = {name: found for name, source in sources.items() if "ray" in source and (found := private_uses(source))}

    assert uses.pop("cluster/owed_cluster/embedded.py")
    assert uses == {}


@pytest.mark.parametrize(
    "source",
    [
        "from ray._private.state import state",
        "from ray import _raylet",
        "import ray.core.generated",
        "import ray; ray._private.worker",
        "import ray; ray.init(_temp_dir='x')",
        "actor.__ray_call__.remote(print)",
        "mock.patch('ray._private.services.ConsolePopen')",
        "from ray.job_config import JobConfig\nclass Mine(JobConfig): ...",
    ],
)
def test_the_scan_finds_each_way_of_using_a_private_name(source):
    assert private_uses(source)
