"""The names in stalls.c."""

MODE, IS_STALLED, SECONDS = range(3)
OFF, ASLEEP, BUSY, UNTIL_CANCELLED = range(4)
