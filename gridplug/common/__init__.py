"""Utilities with no power-system knowledge."""
