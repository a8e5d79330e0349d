"""What confines a command: the back ends, their network, and what builds need inside."""
