"""Runs a command, and all that it starts, without the system calls that came after Linux 4.18.

python tests/host/old_kernel.py COMMAND...
"""

import ctypes
import errno
import os
import struct
import sys

LAUNCHER = [sys.executable, __file__]

# Every call since 4.18 has a number from here on, on every architecture.
FIRST_NEW_CALL = 424
WAITID = {"x86_64": 247, "aarch64": 95, "ppc64le": 272}
P_PIDFD = 3
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
LOAD, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x15, 0x35, 0x06
CALL_NUMBER, FIRST_ARGUMENT = 0, 16
FAIL_WITH, ALLOW = 0x0005_0000, 0x7FFF_0000


def forget_new_calls():
    # Each has an operation, how many to skip if it holds and if it does not, and a value.
    steps = [
        (LOAD, 0, 0, CALL_NUMBER),
        (IF_AT_LEAST, 0, 1, FIRST_NEW_CALL),
        (RETURN, 0, 0, FAIL_WITH | errno.ENOSYS),
        (IF_EQUAL, 0, 3, WAITID[os.uname().machine]),
        (LOAD, 0, 0, FIRST_ARGUMENT),
        (IF_EQUAL, 0, 1, P_PIDFD),
        (RETURN, 0, 0, FAIL_WITH | errno.EINVAL),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    for call in (
        (PR_SET_NO_NEW_PRIVS, 1, 0),
        (PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program)),
    ):
        if prctl(*map(ctypes.c_ulong, (*call, 0, 0))):
            raise OSError(ctypes.get_errno(), "cannot filter system calls")


if __name__ == "__main__":
    forget_new_calls()
    os.execvp(sys.argv[1], sys.argv[1:])
