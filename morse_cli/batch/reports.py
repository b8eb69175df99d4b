"""Files that tell of a whole run: the events' reports, and the summary of --json."""

from contextlib import ExitStack
from pathlib import Path

from morse_cli.batch import format1
from morse_cli.storage.fingerprints import digest
from morse_cli.storage.ownership import Claim, Destination
from morse_cli.storage.records import Record
from morse_cli.video.inputs import Sources


def claim_report(
    stack: ExitStack,
    destination: Destination,
    command: str,
    sources: Sources,
    format1_records: Path | None,
) -> Claim:
    """Held and checked before any work. The same batch may replace it while it is unchanged."""
    claim = stack.enter_context(Claim(destination))
    if destination.resumes:
        claim.describe(Record(command, digest(sorted(str(p.resolve()) for p in sources.paths))))
        if format1_records:
            format1.adopt_report(claim, format1_records, sources)
    claim.check()
    return claim
