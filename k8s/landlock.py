"""A sandbox for the `code` grader that needs no namespaces, and so works in a pod that has no privileges.

Copy it beside the sweep, and write `sandbox = ["python3", "-I", "landlock.py"]`. It restricts itself, and then becomes
the command that it is given. Landlock lets that command read only software, and write only its own folder. It also
hides the memory and the environment of other processes, where the pod's secrets are. A seccomp filter forbids sockets.
"""

import ctypes
import errno
import os
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _IO_URING_SETUP = 444, 445, 446, 425
_ARCHITECTURES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
"""For each, its number in seccomp's data, and that of its `socket` call."""
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_FILTER = 22, 38, 2
_GET_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1, 2, 4, 8
_SCOPE_SIGNALS = 2
_SOFTWARE = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share", "pyvenv.cfg")
_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes | None) -> int:
    result = getattr(_libc, function)(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        sys.exit(f"landlock.py: {os.strerror(ctypes.get_errno())}. It needs Linux 5.13 or later, with Landlock enabled")
    return int(result)


def _restrict_files() -> None:
    version = _call("syscall", _CREATE_RULESET, None, 0, _GET_VERSION)
    # Version 1 has 13 rights. Version 2 adds the moving of files, and version 3 their truncation.
    everything = (1 << (12 + min(version, 3))) - 1
    handled = struct.pack("QQQ", everything, 0, _SCOPE_SIGNALS if version >= 6 else 0)
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    prefixes = ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix)
    software = [os.path.join(prefix, name) for prefix in prefixes for name in _SOFTWARE]
    rights = dict.fromkeys([*software, "/etc/ld.so.cache", "/etc/localtime"], _EXECUTE | _READ_FILE | _READ_FOLDER)
    rights |= dict.fromkeys(["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"], _READ_FILE | _WRITE_FILE)
    rights |= dict.fromkeys([".", "/dev/shm"], everything)  # multiprocessing keeps its locks in the second.
    for path in filter(os.path.exists, rights):
        allowed = rights[path] if os.path.isdir(path) else rights[path] & ~_READ_FOLDER
        rule = struct.pack("=Qi", allowed, os.open(path, os.O_PATH))
        _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _forbid_sockets() -> None:
    """Refuse `socket`, io_uring (which can open one too), and every call in another architecture's numbering."""
    architecture, socket_call = _ARCHITECTURES[os.uname().machine]
    load, if_equal, if_at_least, give = 0x20, 0x15, 0x35, 0x06
    # Each is an operation, how many to skip if its test holds, how many if not, and its operand.
    instructions = [
        (load, 0, 0, 4),
        (if_equal, 0, 5, architecture),
        (load, 0, 0, 0),
        (if_at_least, 3, 0, 0x40000000),
        (if_equal, 2, 0, socket_call),
        (if_equal, 1, 0, _IO_URING_SETUP),
        (give, 0, 0, 0x7FFF0000),  # Allow the call.
        (give, 0, 0, 0x00050000 | errno.EACCES),  # Fail it.
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    _call("prctl", _PR_SET_SECCOMP, _SECCOMP_FILTER, struct.pack("HP", len(instructions), ctypes.addressof(code)), 0, 0)


if __name__ == "__main__":
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _restrict_files()
    _forbid_sockets()
    os.execvp(sys.argv[1], sys.argv[1:])
