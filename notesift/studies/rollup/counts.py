"""Messages for the rows and notes that a rollup excluded."""

from collections.abc import Mapping

_COUNT_MESSAGES = {
    "rows_without_notes": "Rows with no notes, whose labels are missing and not 0",
    "rows_without_id": "Rows with no id",
    "rows_differing_by_zeros": "Rows whose ids differ only by leading zeros, kept separate",
    "rows_without_anchor": "Rows with no anchor",
    "anchors_without_time": "Anchors with no time of day, taken as the start of their day",
    "rows_without_end": "Rows with no --until time, which end at --within or else have no window",
    "rows_ending_before_start": "Rows whose window ends before it starts, which have no notes",
    "rows_filtered": "Rows excluded by --where",
    "notes_filtered": "Notes excluded by --where",
    "notes_failed": "Notes that could not be labelled",
    "notes_without_id": "Notes with no id, left out",
    "notes_outside_cohort": "Notes outside the cohort, left out",
    "notes_without_date": "Notes with no date, so in no window or order (--keep CHARTDATE,CHARTTIME, or --notes)",
    "notes_without_time": "Notes with a date but no time of day",
    "notes_at_edge": "Of those, on a day that is partly in a window, {edge_days}d (see --edge-days)",
    "notes_unverified": "Notes joined by id alone, since the run has no digest or --notes has no text",
    "notes_repeated": "Notes that repeat an earlier note's id, counted again",
}


def format_counts(counts: Mapping[str, int], edge_days: str) -> list[str]:
    """Return a line for each nonzero count that has a message."""
    return [
        f"{message.format(edge_days=edge_days)}: {counts[name]:,}"
        for name, message in _COUNT_MESSAGES.items()
        if counts.get(name)
    ]
