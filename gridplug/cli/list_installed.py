"""`gridplug plugins` and `gridplug scenarios`."""

import inspect


def list_plugins() -> None:
    """List the installed plugins, with their hooks and settings."""
    from gridplug.host.signature_validation import list_hook_names
    from gridplug.host.specs import list_installed_plugins

    for name, entry_point in sorted(list_installed_plugins().items()):
        try:
            plugin = entry_point.load()
        except Exception as error:  # One broken package must not abort the listing.
            print(f"{name}\n    cannot be loaded: {type(error).__name__}: {error}")
            continue
        print(f"{name}\n    {(inspect.getdoc(plugin) or entry_point.value).splitlines()[0]}")
        print(f"    hooks: {', '.join(list_hook_names(plugin))}")
        if settings := _list_setting_names(plugin):
            print(f"    settings: {', '.join(settings)}")


def list_scenarios() -> None:
    """List the scenarios that ship with gridplug."""
    from gridplug.scenario.loader import list_shipped_scenarios, load_scenario

    paths = list_shipped_scenarios()
    for name, path in paths.items():
        print(f"{name:{max(map(len, paths))}}  {load_scenario(path).settings.title}")


def _list_setting_names(plugin: object) -> list[str]:
    """Return the fields of the plugin's `settings_model`, or else its constructor parameters."""
    if model := getattr(plugin, "settings_model", None):
        return [field.alias or name for name, field in model.model_fields.items()]
    return list(inspect.signature(plugin).parameters) if isinstance(plugin, type) else []
