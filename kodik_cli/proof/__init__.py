"""Judging work by a check: which tests ran, whose tests they were, and whether it was luck."""
