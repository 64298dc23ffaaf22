"""Starting, watching and killing subprocesses."""
