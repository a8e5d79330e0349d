-- Set when the path seems to be generated: 'cache', 'dependencies' or 'output'.
ALTER TABLE changes ADD COLUMN role TEXT;
