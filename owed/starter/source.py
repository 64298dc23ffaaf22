"""Where another machine can install owed from. The name is not ours on PyPI, so that is always a URL."""

import importlib.metadata
import json
import re
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

from owed_loaders.errors import InputError

_SAFE = re.compile(r"(git\+https?|git\+ssh|https?)://[\w.~:/@%+=#-]+", re.ASCII)
"""Nothing in it can end a string in YAML, in an expression or in a shell."""
_SCP = re.compile(r"(?:[\w.-]+@)?([\w-]+(?:\.[\w-]+)+):(?!//)/?(.+)")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


def given_source(written: str) -> str:
    url = written.strip().removeprefix("owed @ ")
    url = f"git+https://{scp[1]}/{scp[2]}" if (scp := _SCP.fullmatch(url)) else url
    if not url.startswith("git+") and not url.partition("#")[0].endswith(_ARCHIVES):
        url = f"git+{url}"
    if re.match(r"[\w+]+://(?!git@)[^/]*@", url) or "?" in url:
        raise InputError(
            "--source holds credentials, which would be committed. "
            "Leave them out, and keep the whole URL in the repository's secret OWED_SOURCE."
        )
    if not _SAFE.fullmatch(url):
        raise InputError("--source must be a URL that CI can reach, like git+https://host/team/owed.git@COMMIT.")
    return url


def installed_source() -> str | None:
    """From what pip recorded (PEP 610), and for a clone from its remote. None if that is on this machine alone."""
    try:
        origin = json.loads(importlib.metadata.distribution("owed").read_text("direct_url.json") or "{}")
        url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
        if url.startswith("file:"):
            url, commit = _remote_of(Path(unquote(urlsplit(url).path)), commit or "HEAD")
        if not (public := _public(url)):
            return None
    except (ValueError, importlib.metadata.PackageNotFoundError):
        return None
    source = public if "archive_info" in origin else f"git+{public}{f'@{commit}' if commit else ''}"
    source += f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return source if _SAFE.fullmatch(source) else None


def _remote_of(folder: Path, revision: str) -> tuple[str, str | None]:
    """The commit is pinned only if the remote is known to have it."""
    remotes = _git(folder, "remote").split() if (folder / ".git").exists() else []
    if not remotes:
        return "", None
    remote = "origin" if "origin" in remotes else remotes[0]
    commit = _git(folder, "rev-parse", revision)
    pushed = commit and _git(folder, "for-each-ref", "--contains", commit, f"refs/remotes/{remote}")
    return _git(folder, "config", f"remote.{remote}.url"), commit if pushed else None


def _public(url: str) -> str | None:
    """Without credentials, and by HTTPS in place of SSH, for which CI has no key."""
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
