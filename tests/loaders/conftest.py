import pytest

from owed_loaders.errors import InputError
from owed_loaders.sources import Findings, Source, read_rows


class Files:
    """Writes sources into a folder, and reads them."""

    def __init__(self, folder):
        self.folder = folder
        self.findings = Findings()

    @property
    def notices(self):
        return " ".join(self.findings.notices)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def tasks(self, name, content=None, **options):
        if content is not None:
            self.write(name, content)
        self.findings = Findings()
        return list(read_rows(Source(name, **options), self.folder, self.findings))

    def rows(self, name, content=None, **options):
        return [task.row for task in self.tasks(name, content, **options)]

    def refusal(self, name, content=None, **options):
        with pytest.raises(InputError) as caught:
            self.tasks(name, content, **options)
        assert "\n" not in str(caught.value)
        return str(caught.value)


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)
