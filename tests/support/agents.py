"""A sweep whose model is an agent."""

import json
import textwrap

import owed
from support.project import Project


class Lab(Project):
    """A sweep with one agent. In its code, `note(x)` appends to a journal, and `seen(x)` counts such notes."""

    def code(self, name, text):
        head = f"""
            import asyncio, json, os, subprocess, sys, time, owed
            def note(what):
                with open({str(self.folder.parent / "notes")!r}, "a") as file:
                    file.write(json.dumps(what) + "\\n")
            def seen(what):
                return open({str(self.folder.parent / "notes")!r}).read().splitlines().count(json.dumps(what))
        """
        self.write(name, textwrap.dedent(head) + textwrap.dedent(text))

    def agent(self, text, url=None, name="a", **keys):
        self.code(f"{name}.py", text)
        if url:
            self.hosted(name, url)
        self.models.setdefault(name, {"infra_backoff": 0.01}).update(agent=f"{name}.py:solve", **keys)
        return self

    def take_notes(self):
        path = self.folder.parent / "notes"
        notes = [json.loads(line) for line in path.read_text().splitlines()]
        path.write_text("")
        return notes

    def trials(self):
        return list(owed.export(self.save()))

    def with_ledgers(self):
        for n, row in enumerate(self.rows):
            self.write(f"tasks/{row['uid']}/ledger.txt", f"{n}\n{n + 1}\n")
            self.write(f"tasks/{row['uid']}/key/total.txt", row["answer"])
        self.benchmark.update(prompt="Total the ledger.", files="tasks/{{ uid }}", hidden="key")
        return self
