"""Starts the command, passes signals on to it, and ends as it ended."""

import _thread
import os
import resource
import signal
import warnings  # noqa: F401  # os.execvpe imports it, so the bundle must hold it
from collections.abc import Callable, Mapping, Sequence

# Faults are our own, and a terminal stops and resumes all its processes by itself.
_NOT_FORWARDED = "KILL STOP TSTP TTIN TTOU SEGV BUS FPE ILL SYS TRAP PIPE XFSZ"
_FORWARDED = signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _NOT_FORWARDED.split()}
_SENT_BY_KERNEL = 0x80


class Child:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[bytes, bytes],
        stdout: int | None,
        before_exec: Callable[[], None],
    ) -> None:
        self.status: int | None = None
        self.ended, self._announce_end = os.pipe()  # readable once `status` is set
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.pid = os.fork()
        if not self.pid:
            try:
                if stdout is not None:
                    os.dup2(stdout, 1)
                before_exec()
                for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these for itself
                    signal.signal(number, signal.SIG_DFL)
                signal.signal(signal.SIGCHLD, on_child)
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                os.execvpe(command[0], list(command), environment)
            except OSError as error:
                os.write(2, f"opwatch: cannot run {command[0]!a}: {error.strerror}\n".encode())
                os._exit(127 if isinstance(error, FileNotFoundError) else 126)
            finally:
                os._exit(126)
        _thread.start_new_thread(self._forward_signals, ())

    def _forward_signals(self) -> None:
        while self.status is None:
            received = signal.sigwaitinfo(_FORWARDED)
            if received.si_signo == signal.SIGCHLD:
                self._reap()
            # The command has already got what a terminal sends to its foreground, such as Ctrl-C.
            elif received.si_code != _SENT_BY_KERNEL or (received.si_signo == signal.SIGHUP and _leads()):
                os.kill(self.pid, received.si_signo)
        os.write(self._announce_end, b".")

    def _reap(self) -> None:
        """As a container's first process, we also inherit every orphan."""
        while self.status is None:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if pid == self.pid:
                self.status = status


def _leads() -> bool:
    """When a terminal hangs up, only its session's leader is told."""
    return os.getsid(0) == os.getpid()


def exit_like(status: int) -> None:
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the command's core dump
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        os.kill(os.getpid(), number)
        os._exit(128 + number)  # a container's first process cannot signal itself; runtimes report the same
    os._exit(os.WEXITSTATUS(status))
