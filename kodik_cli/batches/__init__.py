"""Lists of tasks, each of which runs as an isolated turn in a session of its own."""
