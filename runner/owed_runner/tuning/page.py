"""A tuning's report as one page, with no script and nothing to fetch."""

from importlib import resources

import jinja2

from owed_runner.results.document import printable
from owed_runner.tuning.report import Tuning
from owed_runner.tuning.wording import report_blocks


def page_of(tuning: Tuning) -> bytes:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    blocks = [(type(block).__name__, block) for block in report_blocks(tuning)]
    return printable(template.render(tuning=tuning, blocks=blocks)).encode()
