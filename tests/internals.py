"""The one route by which tests reach an estimator's private state. Prefer public names where they serve."""


def override_config(model, **changes):
    """Replace private constants of an unfitted model's method, as `MethodConfig.override` does, and return it.

    `clone` and a gallery file do not carry the change.
    """
    model._method_config = (model._method_config or model._method_type.config).override(**changes)
    return model


def patch_default_config(monkeypatch, estimator_type, **changes):
    """Replace top-level config fields for every model of `estimator_type`, including those that `load` returns."""
    config = estimator_type._method_type.config
    for name, value in changes.items():
        assert name in vars(config), f"{type(config).__name__} has no field {name!r}"
        monkeypatch.setitem(vars(config), name, value)


def get_gallery(model):
    return model._gallery


def get_matcher(model):
    return get_gallery(model).matcher
