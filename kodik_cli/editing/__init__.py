"""Finding the place of an edit, and writing files all or none."""
