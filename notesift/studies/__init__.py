"""Studies on patients: functions from tables of labels, mentions or codes to typed results."""

ASSOCIATION_WARNING = "These results show association, not cause."
