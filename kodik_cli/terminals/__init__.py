"""Recorded terminals and tmux panes."""
