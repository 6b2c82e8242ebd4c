def pytest_addoption(pluginmanager):
    """Load the plugin, so that `pytest bench` works without `python -m bench.speed`."""
    pluginmanager.import_plugin("bench.plugin")
