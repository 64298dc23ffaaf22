"""Starting a raylet without its two agents, for the dashboard and for runtime environments.

The embedded Ray uses neither, and they are most of its start. A raylet must have them, so it is given idle processes.
"""

from collections.abc import Sequence

from ray import _raylet

_AGENTS = ("--dashboard_agent_command", "--runtime_env_agent_command")
_IDLE = 'sh -c "exec sleep 2000000000"'
"""The raylet adds flags, which the shell ignores."""
_NOT_IN_USE = -1
_PORTS = ("METRICS_AGENT_PORT_NAME", "METRICS_EXPORT_PORT_NAME", "DASHBOARD_AGENT_LISTEN_PORT_NAME")


def without_agents(command: Sequence[str]) -> list[str]:
    """Any other command is left as it is. The raylet waits for its agents' ports, so those are written for them."""
    flags = dict(word.partition("=")[::2] for word in command)
    if not all(name in flags for name in _AGENTS):
        return list(command)
    ports = dict.fromkeys(_PORTS, _NOT_IN_USE) | {"RUNTIME_ENV_AGENT_PORT_NAME": 1}
    for name, port in ports.items():
        _raylet.persist_port(flags["--session_dir"], flags["--node_id"], getattr(_raylet, name), port)  # type: ignore[attr-defined]
    return [f"{name}={_IDLE}" if (name := word.partition("=")[0]) in _AGENTS else word for word in command]
