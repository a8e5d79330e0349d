"""The screen of `kodik chat`."""
