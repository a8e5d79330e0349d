"""The subcommands. Each is a thin class whose verbs parse, call and render."""
