"""Starting, watching and killing subprocesses.

tree.py defines which processes belong to a command, and is the one place that kills them. reaper.py has those trees
killed even if their owner is killed first. The rest start processes: child.py a long-lived command with a log, such as
an engine or a plug-in; supervisor.py the fork that runs one trial of an agent; and sandbox/ an untrusted program, under
limits. Nothing here knows of sweeps, models or graders.
"""
