"""Starting and ending other programs."""
