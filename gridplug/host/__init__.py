"""Plugin loading and invocation."""
