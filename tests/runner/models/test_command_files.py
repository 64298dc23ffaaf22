"""The files that a command line names are in the model's identity, or else draw a warning."""

import sys

import pytest

import owed
from owed_loaders.errors import InputError
from support.local import run_here


def warnings(project):
    return "\n".join(owed.plan(project.save()).warnings)


def launch_with(project, arguments):
    project.models.clear()
    project.launched("m", engine_args=arguments)
    script = project.folder / "serve.sh"
    script.write_text(script.read_text().replace('"$@"', '"$1" "$2" "$3"'))


@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        (["../out/serve.py"], "../out/serve.py"),
        (["OUT/serve.py"], "OUT/serve.py"),
        (["sh", "-c", "python 'HERE/own.py' {port}"], "own.py"),
        (["--chat-template=OUT/serve.py"], "OUT/serve.py"),
        (["--lora-modules", "a=OUT"], "OUT"),
        (["--lora-modules", '{"name": "a", "path": "OUT"}'], "OUT"),
    ],
)
def test_a_file_that_identity_misses_draws_a_warning_and_depends_on_covers_it(project, arguments, path):
    def placed(text):
        return text.replace("OUT", str(project.folder.parent / "out")).replace("HERE", str(project.folder))

    files = [project.write("../out/serve.py", "a = 1"), project.write("own.py", "a = 1")]
    launch_with(project, [placed(each) for each in arguments])
    assert f"change in {placed(path)}. If it reads it, list it in depends_on." in warnings(project)

    project.models["m"]["depends_on"] = [placed(path)]
    assert "depends_on" not in warnings(project)
    run_here(project, limit=1)
    assert owed.plan(project.save()).to_infer == 19
    for file in files:
        file.write_text("a = 2")
    assert owed.plan(project.save()).to_infer == 20


def test_a_resumed_run_buys_nothing_from_a_file_that_has_changed_in_its_place(project):
    file = project.write("../out/chat.jinja", "one").resolve()
    launch_with(project, [str(file)])
    project.models["m"]["depends_on"] = [str(file)]
    run_here(project, limit=1)
    assert run_here(project, resume=project.run_folder, limit=2).attempt.inferred == 1

    file.write_text("two")
    with pytest.raises(InputError, match=r"chat\.jinja, which has changed"):
        run_here(project, resume=project.run_folder, limit=3)


def test_programs_weights_and_logs_draw_no_warning(project):
    weights = str(project.write("../weights/config.json", "{}").parent.resolve())
    written = str(project.write("../engine.txt", "up"))
    arguments = [sys.executable, "/bin/sh", f"--model={weights}", "--log-file", written, f"cd / && serve . >{written}"]
    project.launched("m", model=weights, engine_args=arguments)

    assert "depends_on" not in warnings(project)


def test_a_log_in_the_sweeps_folder_moves_no_key(project):
    launch_with(project, [str(project.folder / "engine.log")])
    run_here(project, limit=1)
    project.write("engine.log", "up")

    assert owed.plan(project.save()).to_infer == 19
