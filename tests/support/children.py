"""Run `receipts` in a fork of this process, which has its imports already, under some misfortune."""

import ctypes
import io
import os
import resource
import shutil
import signal
import sys
import tempfile
import traceback
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from commandline import Ran

from evalreceipts.cli.main import main

KILLED = -signal.SIGKILL
PAGE = resource.getpagesize()
_CLONE_NEWNS, _MS_REC, _MS_PRIVATE, _CAPABILITIES_V3 = 0x20000, 0x4000, 0x40000, 0x20080522
_CHANGES = {"os.link", "os.rename", "os.remove", "os.mkdir", "sqlite3.connect/handle"}


class Child:
    """`under` is a context manager that the child enters. Output goes to pipes, which no limit on files affects."""

    def __init__(self, words, under=None):
        (self._out, out), (self._err, err) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if not self.pid:
            _be_the_command([str(word) for word in words], under or nullcontext(), out, err)
        os.close(out)
        os.close(err)

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)

    def result(self):
        with os.fdopen(self._out) as out, os.fdopen(self._err) as err:
            printed = out.read(), err.read()
        return Ran(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]), *printed)


def _be_the_command(words, under, out, err):
    code = 70
    try:
        os.dup2(out, 1)
        os.dup2(err, 2)
        sys.stdin, sys.stdout, sys.stderr = io.StringIO(), os.fdopen(1, "w"), os.fdopen(2, "w", buffering=1)
        # Pytest's own hook would hide an error in a destructor, which a user sees as a traceback.
        sys.unraisablehook = sys.__unraisablehook__
        with under:
            try:
                main(words)
            except SystemExit as exit:
                ended = exit.code
        # As Python does when it ends.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        code = ended
    except BaseException:
        os.write(err, traceback.format_exc().encode())
    finally:
        os._exit(code)


@contextmanager
def at_each_change(action):
    """Call `action(event, arguments)` just before each change to a folder."""
    sys.addaudithook(lambda event, arguments: action(event, arguments) if event in _CHANGES else None)
    yield


def killed_at(moment):
    """Kill -9 just before the change to a folder of this number, counted from 0."""
    changes = iter(range(sys.maxsize))
    return at_each_change(lambda *_: next(changes) == moment and os.kill(os.getpid(), signal.SIGKILL))


@contextmanager
def files_limited_to(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    yield


@contextmanager
def small_disk(folder, size):
    """A real file system of `size` bytes, which only this child sees. What is left on it is copied out afterwards."""
    with tempfile.TemporaryDirectory() as saved:
        shutil.copytree(folder, Path(saved, "before"))
        _libc("unshare", _CLONE_NEWNS)
        _libc("mount", None, b"/", None, _MS_REC | _MS_PRIVATE, None)
        _libc("mount", b"tmpfs", bytes(folder), b"tmpfs", 0, b"size=%d" % (size + PAGE))
        # A size of 0 would mean no limit.
        (filler := folder / "filler").write_bytes(bytes(PAGE))
        shutil.copytree(Path(saved, "before"), folder, dirs_exist_ok=True)
        yield
        filler.unlink()
        shutil.copytree(folder, Path(saved, "after"))
        _libc("umount2", bytes(folder), 2)
        shutil.rmtree(folder)
        shutil.copytree(Path(saved, "after"), folder)


@contextmanager
def bound_by_permissions():
    """Root without its capabilities is bound as any owner is, and unlike `nobody` can still read the checkout."""
    if os.geteuid() == 0:
        _libc("capset", (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)())
    yield


@contextmanager
def pipe_closed(*descriptors):
    reader, writer = os.pipe()
    os.close(reader)
    for descriptor in descriptors:
        os.dup2(writer, descriptor)
    yield


@contextmanager
def streams_closed():
    """What Python makes of `<&- >&- 2>&-`."""
    sys.stdin = sys.stdout = sys.stderr = None
    yield


@contextmanager
def printing_to_a_full_disk():
    os.dup2(os.open("/dev/full", os.O_WRONLY), 1)
    yield


@contextmanager
def no_nameless_files():
    """As on macOS or a network disk. A kernel that does not know the flag sees only O_DIRECTORY, and refuses."""
    os.O_TMPFILE = os.O_DIRECTORY
    yield


def can_mount():
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        return Child(["--version"], small_disk(Path(folder), PAGE)).result().code == 0
    return False


def _libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), name)
