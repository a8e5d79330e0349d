"""Reading git repositories that are not trusted."""
