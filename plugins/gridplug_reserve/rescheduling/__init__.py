"""Hourly reserve adjustment."""
