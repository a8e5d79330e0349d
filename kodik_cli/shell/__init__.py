"""Parsing shell commands, so that their effects can be judged before they run."""
