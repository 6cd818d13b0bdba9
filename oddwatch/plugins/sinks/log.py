import logging

from oddwatch.plugins import Notification, RegisterSink, Sink, hookimpl
from oddwatch.plugins.message import compose


class LogSink(Sink):
    """Writes one line for each opening and resolution to the logger `oddwatch.alerts`."""

    def send(self, notification: Notification) -> None:
        message = compose(notification)
        # Resolutions are warnings too: a log that shows an opening must show its end.
        logging.getLogger("oddwatch.alerts").warning(
            "%s", " | ".join([message.title, *(line.removeprefix("- ") for line in message.text.split("\n"))])
        )


@hookimpl
def register_sinks(register: RegisterSink) -> None:
    register("log", LogSink)
