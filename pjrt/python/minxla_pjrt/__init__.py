"""The platform `minxla` for JAX. MINXLA_DEVICE chooses the device beneath it."""


def initialize() -> None:
    """Register the platform. JAX calls this, through the entry point `jax_plugins`."""
    from . import integration

    integration.register()
