"""A job's graders may need packages. Here the numeric grader needs a made-up one, which the laptop has."""

import pytest

import owed
from owed_runner.grading.graders.comparisons import Exact, Numeric
from support.local import run_here
from support.packages import install


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    """The folder in which the package is installed. A job that is started in this process sees it too."""
    monkeypatch.setattr(Numeric, "packages", {"Made_Up": "1.2.0+cpu"})
    monkeypatch.syspath_prepend(install(tmp_path / "site", "1.2.0+cpu"))
    return tmp_path / "site"


@pytest.mark.parametrize(("version", "words"), [(None, "lacks made-up==1.2.0,"), ("1.2.1", "==1.2.0 (it has 1.2.1)")])
def test_a_job_without_the_package_stops_first_of_all(
    project, endpoint, queued, start, stored, laptop, capsys, monkeypatch, version, words
):
    project.launched("big", gpus=1)
    job = queued(project)
    before = stored()
    install(laptop, version)
    monkeypatch.setattr("owed_runner.commands.run.opened", None)

    assert (start(job), endpoint.take(), project.events("start"), stored()) == (2, [], [], before)
    error = capsys.readouterr().err
    assert words in error
    assert "kubernetes.requirements" in error


def test_another_build_of_the_same_release_will_do(project, queued, start, laptop):
    job = queued(project)
    install(laptop, "1.2.0+cu128")

    assert start(job) == 0


def test_the_package_of_a_grader_with_nothing_owed_only_draws_a_warning(project, queued, start, laptop, caplog):
    run_here(project)
    project.benchmark["graders"].append({"kind": "exact"})
    project.sweep["kubernetes"]["requirements"] = ["made-up==2"]
    job = queued(project)
    install(laptop, None)

    assert start(job) == 0
    assert "lacks made-up==1.2.0. No grade that is owed needs that" in caplog.text


@pytest.mark.parametrize("requirement", ["made_up==1.3", "Made.Up[extra] < 1.2"])
@pytest.mark.usefixtures("laptop")
def test_requirements_that_rule_the_version_out_are_refused(project, queued, stored, requirement):
    project.sweep["kubernetes"]["requirements"] = ["--no-binary :all:", requirement]

    with pytest.raises(owed.InputError, match=r"kubernetes\.requirements has .* must grade with made-up==1\.2\.0"):
        queued(project)
    assert stored() == {}


@pytest.mark.parametrize(
    ("requirement", "is_known"),
    [
        ("other", False),
        ("made-up>=1", False),
        ("made-up==1.*", False),
        ("made-up==9; os_name=='nt'", False),
        ("made_up==1.2", True),
    ],
)
@pytest.mark.usefixtures("laptop")
def test_kubernetes_says_what_it_could_not_check(project, queued, caplog, requirement, is_known):
    project.sweep["kubernetes"]["requirements"] = [requirement]

    queued(project)

    assert ("was not checked for made-up==1.2.0" in caplog.text) != is_known


@pytest.mark.usefixtures("laptop")
def test_graders_that_need_two_versions_are_refused(project, queued, monkeypatch):
    monkeypatch.setattr(Exact, "packages", {"made-up": "2.0"})
    project.benchmark["graders"].append({"kind": "exact"})

    with pytest.raises(owed.InputError, match="One job can't hold both"):
        queued(project)


def test_a_run_without_the_package_buys_nothing(project, endpoint, laptop):
    install(laptop, "1.1")

    with pytest.raises(owed.InputError, match=r"this machine lacks Made_Up==1\.2\.0 \(it has 1\.1\)"):
        run_here(project)
    assert endpoint.take() == []
