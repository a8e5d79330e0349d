"""Turns that work on copies of the workspace, and change it only when their check passes."""
