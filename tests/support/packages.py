"""A made-up distribution, for graders that need a package."""

import shutil


def install(folder, version):
    """Make the folder hold that version of `made-up`, or nothing for None."""
    shutil.rmtree(info := folder / "made_up.dist-info", ignore_errors=True)
    if version:
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: made-up\nVersion: {version}\n")
    return folder
