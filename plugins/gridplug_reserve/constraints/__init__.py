"""The generators of the commitment's lazy rows: network limits and contributed constraints."""
