"""Words in owed's own output that other code of owed's looks for. The writer and the reader both take them from here.

A job's printed output, or the stored reason why an attempt stopped, is sometimes all that a reader has. That text may
come from another release, so rewording a marker means that the reader must accept the old wording too.
"""

# The lines of a job's output from which a backend tells why the job failed, or what the check of its packages found.
ERROR = "error: "
WARNING = "warning: "
ENDED_EARLY = "It ended early: "
STILL_OWED = "Still owed: "
TO_RESUME = "To resume: "

# The start and the end of a run's summary, which `owed submit --wait` takes out of a job's output.
SUMMARY_HEADINGS = ("model", "benchmark", "score")
SELECTION_IS = "what was selected is "
COMPLETE = "complete"
NOT_COMPLETE = "not complete"

ENGINE_LOG_FOLLOWS = "The end of its log:"
"""Ends the first line of an engine's failure. A summary shows only that line, and so drops these words."""
