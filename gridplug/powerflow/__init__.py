"""The built-in AC and DC power flow."""
