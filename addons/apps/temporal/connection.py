"""Finds Temporal, by the same variables and profiles as its own `temporal` command."""

from addons.extras import needs

with needs("temporal", "Temporal"):
    from temporalio.client import Client
    from temporalio.envconfig import ClientConfig

ADDRESS = "localhost:7233"


async def connect(address: str | None = None) -> Client:
    """TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE, TEMPORAL_API_KEY and TEMPORAL_TLS_* all count."""
    settings = ClientConfig.load_client_connect_config()
    settings["target_host"] = address or settings.get("target_host") or ADDRESS
    try:
        return await Client.connect(**settings)
    except RuntimeError as error:
        advice = "To try it out, run: temporal server start-dev"
        words = f"Can't reach Temporal at {settings['target_host']}: {error!s:.300}. {advice}"
        raise ConnectionError(words) from None
