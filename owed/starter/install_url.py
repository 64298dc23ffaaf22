"""Works out the URL that CI can install owed from. A URL is needed, since the name on PyPI is not this project's."""

import importlib.metadata
import json
import re
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

from owed_loaders.errors import InputError

_SAFE_URL = re.compile(r"(git\+https?|git\+ssh|https?)://[\w.~:/@%+=#-]+", re.ASCII)
"""Allows no character that could end a string in YAML, in a workflow expression or in a shell."""
_SCP = re.compile(r"(?:[\w.-]+@)?([\w-]+(?:\.[\w-]+)+):(?!//)/?(.+)")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


def given_source(written: str) -> str:
    """Turn the value of --source into a URL for pip, and refuse one that is unsafe to commit."""
    url = written.strip().removeprefix("owed @ ")
    url = f"git+https://{scp[1]}/{scp[2]}" if (scp := _SCP.fullmatch(url)) else url
    if not url.startswith("git+") and not url.partition("#")[0].endswith(_ARCHIVES):
        url = f"git+{url}"
    if re.match(r"[\w+]+://(?!git@)[^/]*@", url) or "?" in url:
        raise InputError(
            "--source holds credentials, which would be committed. "
            "Leave them out, and keep the whole URL in the repository's secret OWED_SOURCE."
        )
    if not _SAFE_URL.fullmatch(url):
        raise InputError("--source must be a URL that CI can reach, like git+https://host/team/owed.git@COMMIT.")
    return url


def installed_source() -> str | None:
    """The URL that this owed was installed from, or None if only this machine can reach it.

    It comes from what pip recorded (PEP 610), and for a local clone, from the clone's remote.
    """
    try:
        origin = json.loads(importlib.metadata.distribution("owed").read_text("direct_url.json") or "{}")
        url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
        if url.startswith("file:"):
            url, commit = _remote_of(Path(unquote(urlsplit(url).path)), commit or "HEAD")
        if not (public := _public_url(url)):
            return None
    except (ValueError, importlib.metadata.PackageNotFoundError):
        return None
    source = public if "archive_info" in origin else f"git+{public}{f'@{commit}' if commit else ''}"
    source += f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return source if _SAFE_URL.fullmatch(source) else None


def _remote_of(folder: Path, revision: str) -> tuple[str, str | None]:
    """The URL of a clone's remote, and the commit of `revision` if the remote is known to have it."""
    remotes = _git(folder, "remote").split() if (folder / ".git").exists() else []
    if not remotes:
        return "", None
    remote = "origin" if "origin" in remotes else remotes[0]
    commit = _git(folder, "rev-parse", revision)
    pushed = commit and _git(folder, "for-each-ref", "--contains", commit, f"refs/remotes/{remote}")
    return _git(folder, "config", f"remote.{remote}.url"), commit if pushed else None


def _public_url(url: str) -> str | None:
    """The URL without credentials, and with HTTPS in place of SSH, for which CI has no key. None if it is local."""
    parts = urlsplit(f"ssh://{scp[1]}/{scp[2]}" if (scp := _SCP.fullmatch(url)) else url)
    if parts.scheme not in ("http", "https", "ssh", "git") or parts.hostname in (None, "localhost", "127.0.0.1", "::1"):
        return None
    if parts.scheme in ("ssh", "git"):
        return f"https://{parts.hostname}{parts.path}"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", "-C", folder, *arguments], capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.strip()
