"""Lets another command take this process's place, so that its exit code, signals and streams are its own."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence

_CANNOT_RUN, _NOT_FOUND = 126, 127


class Handover(BaseException):
    """It is raised, so that whatever tilepick's command line has set up is undone first."""

    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self._command, self._variables = list(command), variables

    def carry_out(self, environment: Mapping[str, str]) -> int:
        """Returns only if the command cannot be started, with a shell's exit code for that."""
        # Python ignores these, and a signal that is ignored stays so in the new program.
        before = {
            number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGPIPE, signal.SIGXFSZ)
        }
        try:
            os.execvpe(self._command[0], self._command, {**environment, **self._variables})
        except (OSError, ValueError) as error:
            for number, handler in before.items():
                signal.signal(number, handler)
            print(
                f"tilepick: cannot run {self._command[0]!r}: {getattr(error, 'strerror', error)}",
                file=sys.stderr,
            )
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
