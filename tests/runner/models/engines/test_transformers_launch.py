"""Which programs are started through owed's server, and how many replies they are sent at once."""

import sys

import pytest

from owed_runner.models.engines import ENGINES, transformers_server
from owed_runner.models.engines.transformers import why_no_token_ids
from owed_runner.models.loading import load_models
from owed_runner.sweep.file import read_sweep

BODY = """import re
import sys
from transformers.cli.transformers import main
if __name__ == '__main__':
    sys.argv[0] = re.sub(r'(-script\\.pyw|\\.exe)?$', '', sys.argv[0])
    sys.exit(main())
"""
SCRIPT = f"#!/env/bin/python3\n{BODY}"
SERVER = ["-m", "owed_transformers_server.main", "serve", "w"]


def through_shell(python):
    return f"#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n{BODY}"


@pytest.mark.parametrize(
    ("text", "python"),
    [
        (SCRIPT, ["/env/bin/python3"]),
        (f"#!/env/bin/python -E\n{BODY}", ["/env/bin/python", "-E"]),
        (through_shell("'/my env/bin/python'"), ["/my env/bin/python"]),
        (through_shell(""""$(dirname -- "$(realpath -- "$0")")"/'python3\'"""), ["{folder}/python3"]),
        (f"#!/env/bin/python -I\n{BODY}", None),
        (SCRIPT.replace("import re", "import os; os.environ['HF_HOME'] = '/data'"), None),
        (SCRIPT.replace("transformers.cli", "transformers.commands"), None),
        ('#!/bin/sh\nexec /env/bin/transformers "$@"\n', None),
        ("\x7fELF\0", None),
    ],
)
def test_only_the_script_that_an_installer_wrote_is_replaced(tmp_path, text, python):
    (program := tmp_path / "transformers").write_text(text)
    command = [str(program), "serve", "w"]

    started = ENGINES["transformers"].wrap(command, tmp_path)

    assert started == ([*(word.format(folder=tmp_path) for word in python), *SERVER] if python else command)
    assert (tmp_path / "owed_transformers_server/main.py").exists() == bool(python)
    assert ENGINES["transformers"].for_likelihoods(started, tmp_path) == (
        started if python else [sys.executable, *SERVER]
    )


def model_of(project, text=SCRIPT, **keys):
    project.write("w/model.safetensors", "weights")
    project.write("bin/transformers", text).chmod(0o755)
    project.models["local"] = {"model": "w", "engine": "transformers", "executable": "bin/transformers", **keys}
    return load_models(read_sweep(project.save()), [])["local"]


@pytest.mark.parametrize(
    ("keys", "benchmark", "at_once"),
    [
        ({}, {}, 64),
        ({}, {"timeout": 60}, 1),
        ({}, {"timeout": 60, "models": ["m"]}, 64),
        ({}, {"graders": [{"kind": "judge", "model": "local", "rubric": "Right?"}]}, 1),
        ({"concurrency": 8}, {"timeout": 60}, 8),
        ({"infra_args": ["--compile"]}, {}, 1),
        ({"infra_args": ["--continuous-batching"]}, {}, 16),
        ({"executable": ["env", "A=1", "transformers"]}, {}, 1),
        ({"text": "#!/bin/sh\n"}, {}, 1),
    ],
)
def test_replies_are_batched_unless_that_would_eat_into_a_timeout(project, keys, benchmark, at_once):
    project.benchmark.update(benchmark)

    serving = model_of(project, **keys).serving()

    assert serving.concurrency == int(serving.launch.environment[transformers_server.BATCH_SIZE]) == at_once


def test_what_goes_to_transformers_own_handler_has_no_token_ids(project):
    section = model_of(project).located_section

    assert why_no_token_ids(section, {"top_k": 5, "min_tokens": 3}) is None
    assert "generation_config" in why_no_token_ids(section, {"generation_config": {"num_beams": 2}})
    assert "started as it is" in why_no_token_ids(model_of(project, "#!/bin/sh\n").located_section, {})
