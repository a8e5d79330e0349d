"""The agent's commands, from their start to their end."""
