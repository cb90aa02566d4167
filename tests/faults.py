"""Disks that fail, and Ctrl-C at a chosen point."""

import contextlib
import os
import random
import sys
from unittest import mock

import rushlight
from rushlight.backends.cpu import _runtime

PACKAGE = os.path.dirname(rushlight.__file__)


@contextlib.contextmanager
def failing_writes(chance=1.0, seed=0):
    """With this chance, a write goes to a descriptor that the system refuses, so its bytes are really not stored."""
    start, rng = _runtime.start_transfer, random.Random(seed)

    def start_or_fail(descriptor, buffer, pieces, writes, *rest):
        return start(broken.fileno() if writes and rng.random() < chance else descriptor, buffer, pieces, writes, *rest)

    is_full = os.path.exists("/dev/full")
    with (
        open("/dev/full" if is_full else os.devnull, "wb" if is_full else "rb") as broken,
        mock.patch.object(_runtime, "start_transfer", start_or_fail),
    ):
        yield


def is_interrupted(action, after):
    """Run `action`, and raise KeyboardInterrupt at one of the points where Python looks for signals inside Rushlight.

    Those are the start of a function and the return from a built-in one, and `after` counts them.
    """

    def count(frame, event, argument):
        nonlocal after
        if event in ("call", "c_return") and frame.f_code.co_filename.startswith(PACKAGE):
            after -= 1
            if after <= 0:
                raise KeyboardInterrupt

    # As in PyTorch, an interrupt can strike before `no_grad` has been left. Python ignores one that strikes in a
    # finalizer, but pytest would keep it, and with it all that its frames hold.
    with rushlight.enable_grad(), mock.patch.object(sys, "unraisablehook", lambda ignored: None):
        try:
            sys.setprofile(count)
            action()
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
    return False
