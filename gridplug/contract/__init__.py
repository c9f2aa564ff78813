"""Values exchanged between the host and plugins."""
