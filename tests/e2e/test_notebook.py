"""owed in a real Jupyter kernel, on the Ray that it starts there."""

import json
import sys
import textwrap
import threading

import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpecManager

from support.endpoint import add_up
from support.servers import wait_until

pytestmark = pytest.mark.slow


class Notebook:
    def __init__(self, folder):
        (spec := folder / "kernels" / "here").mkdir(parents=True)
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        (spec / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "here", "language": "python"}))
        specs = KernelSpecManager(kernel_dirs=[str(spec.parent)])
        self.kernel = KernelManager(kernel_name="here", kernel_spec_manager=specs)
        self.kernel.start_kernel(cwd=str(folder))
        self.client = self.kernel.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)

    def run(self, cell):
        """What the cell shows, by MIME type, with what it printed under "printed" and any error under "error"."""
        shown = {"printed": ""}

        def note(message):
            content = message["content"]
            shown["printed"] += content.get("text", "")
            shown.update(content.get("data", {}))
            if "ename" in content:
                shown["error"] = f"{content['ename']}: {content['evalue']}"

        self.client.execute_interactive(textwrap.dedent(cell), output_hook=note, timeout=200)
        return shown

    def value(self, expression):
        shown = self.run(f"import json; print(json.dumps({expression}))")
        assert "error" not in shown
        return json.loads(shown["printed"])

    def restart(self):
        self.kernel.restart_kernel(now=True)
        self.client.wait_for_ready(120)


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    opened = Notebook(tmp_path)
    yield opened
    opened.client.stop_channels()
    opened.kernel.shutdown_kernel(now=True)


def cells(url):
    return f"""
        import owed, pandas as pd

        tasks = pd.DataFrame({{"question": f"What is {{n}}+{{n + 1}}?", "answer": 2 * n + 1}} for n in range(20))
        SLACK = 0

        def is_close(trial):
            return abs(int(trial.extracted) - int(trial.target)) <= SLACK and trial.extracted not in {{"x", "y", "z"}}

        sweep = {{
            "models": {{"m": {{"model": "m", "base_url": "{url}", "concurrency": 2}}}},
            "benchmarks": {{"sums": {{
                "source": tasks, "prompt": "{{{{ question }}}}", "target": "{{{{ answer }}}}",
                "extract": lambda text: text.split()[-1].strip("."), "graders": [is_close],
            }}}},
        }}
    """


def test_an_edited_cell_regrades_and_a_restarted_kernel_owes_nothing(notebook, endpoint):
    notebook.run(cells(endpoint.url))
    first = notebook.run("owed.run(sweep)")
    assert "error" not in first
    assert "20 to infer" in first["printed"]
    assert "90.0%</td>" in first["text/html"]
    assert "18/20" in first["text/plain"]

    notebook.run("SLACK = 1\nsummary = owed.run(sweep)")
    assert notebook.value("[summary.attempt.graded, summary.to_pandas().score[0]]") == [20, 1.0]

    notebook.restart()
    notebook.run("# Another cell comes first this time.\n1 + 1")
    notebook.run(cells(endpoint.url))
    assert notebook.value("owed.plan(sweep).to_grade") == 0
    assert len(endpoint.requests) == 20

    refused = notebook.run("import sqlite3; SLACK = sqlite3.connect(':memory:'); owed.run(sweep)")
    assert refused["error"].startswith('InputError: the sweep: benchmarks.sums.graders.0: is_close reads "SLACK"')


def test_interrupting_the_kernel_saves_what_arrived(notebook, endpoint):
    go_on = threading.Event()
    endpoint.answer = lambda request: (len(endpoint.requests) > 10 and not go_on.wait(100)) or add_up(request)

    def interrupt():
        wait_until(lambda: len(endpoint.requests) >= 12, "two calls are held")
        notebook.kernel.interrupt_kernel()

    notebook.run(cells(endpoint.url))
    threading.Thread(target=interrupt).start()
    interrupted = notebook.run("owed.run(sweep)")
    go_on.set()
    notebook.run("summary = owed.run(sweep)")

    assert interrupted["error"].startswith("Interrupted")
    assert notebook.value("summary.cells[0].passed") == 18
    assert len(endpoint.requests) == 22
