"""Lets the command be PID 1, which inherits every orphan of its container."""

import os
import signal

_PASSED_ON = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1}
_FROM_TERMINAL = 0x80
"""SI_KERNEL."""


def stay_behind_as_init() -> None:
    """Returns in a child. Reaping in the host itself would steal its subprocesses' exit codes."""
    heard = {*_PASSED_ON, signal.SIGCHLD}
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, heard)
    if (host := os.fork()) == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)
        return
    while True:
        sent = signal.sigwaitinfo(heard)
        # A Ctrl-C has reached the host too, which would take a second one as "force".
        reached_host = sent.si_signo == signal.SIGINT and sent.si_code == _FROM_TERMINAL
        if sent.si_signo != signal.SIGCHLD and not reached_host:
            os.kill(host, sent.si_signo)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == host:
                code = os.waitstatus_to_exitcode(ended[1])
                os._exit(code if code >= 0 else 128 - code)
