"""The stochastic unit commitment program."""
