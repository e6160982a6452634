"""Follow a stream of frames as they come: what to skip, what to report, and the HTTP service."""

from acclimate.live.monitor import Monitor, Observation

__all__ = ["Monitor", "Observation"]
