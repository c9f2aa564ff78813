"""The report sections.

A `build_*_section` function yields the components of a section. `iter_displayed_keys` yields the
result keys that its module displays, which the "Other records" section then omits.
"""
