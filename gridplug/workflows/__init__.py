"""The entry functions: run, attach, sweep and train."""
