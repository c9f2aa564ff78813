from .loader import load_scenario as load_scenario
