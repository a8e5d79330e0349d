"""Learning what became of each test in a run of a check, whichever runner ran it."""
