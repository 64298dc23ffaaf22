"""A run that owes nothing starts quickly, since it imports no heavy library."""

import json
import subprocess
import sys

from support.local import run_here


def test_a_finished_run_imports_nothing_heavy(project):
    run_here(project)
    program = "import json, sys, owed; owed.run('eval.toml'); print(json.dumps(list(sys.modules)))"

    loaded = json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=project.folder))

    assert not {"ray", "pandas", "pycurl", "boto3", "scipy", "datasets", "pyarrow.compute", "jinja2"} & set(loaded)
