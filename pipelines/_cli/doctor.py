"""The command that says what this machine has and lacks."""

import typer

from tilepick.pipelines._cli import _options as options
from tilepick.pipelines._cli._output import print_json, print_table


def doctor(json: options.Json = False) -> None:
    """Say what was found and what to install. Exit 1 if nothing can be measured here."""
    from tilepick.pipelines._doctor import examine

    findings = examine()
    if json:
        print_json([finding._asdict() for finding in findings])
    else:
        rows = ([f.subject, "ok" if f.ok else "needed" if f.needed else "absent", f.detail] for f in findings)
        print_table([], rows, text_columns=3)
    if any(finding.needed and not finding.ok for finding in findings):
        raise typer.Exit(1)


COMMANDS = {"doctor": doctor}
