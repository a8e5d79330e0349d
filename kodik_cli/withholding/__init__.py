"""Keeping secrets from models, while files and programs keep them."""
