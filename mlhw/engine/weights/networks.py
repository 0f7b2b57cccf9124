"""Keep the weights of a trained network."""

from mlhw.engine.loop.epochs import Loop
from mlhw.events import EventWriter


def keep_network(loop: Loop, log: EventWriter) -> None:
    """Save the last epoch's weights, or log why they were not saved."""
