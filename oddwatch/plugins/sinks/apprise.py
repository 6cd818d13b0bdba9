import logging
import re
from datetime import timedelta

from pydantic import SecretStr

from oddwatch import plugins
from oddwatch.plugins import Duration, Notification, RegisterSink, Sink, SinkError, hookimpl, require
from oddwatch.plugins.message import compose
from oddwatch.plugins.sinks._privacy import unlogged

_LIBRARIES = ("apprise", "urllib3", "oauthlib", "requests_oauthlib")

# Chat services find mentions and links even in plain text: @here, <@123>, [words](url).
_TRIGGER = re.compile(r"(?<![a-zA-Z0-9])@|@(?=everyone|here)|<|\](?=\()")


class AppriseSink(Sink):
    """Sends to Teams, Discord, Telegram, ntfy or any other service that Apprise knows."""

    class Options(plugins.Options):
        url: SecretStr
        """One Apprise URL, such as `discord://id/token`. It is kept secret."""
        timeout: Duration = timedelta(seconds=30)
        """How long to wait for the service."""

    options: Options
    groups = True
    holds_alerts = False
    pause = 1.0

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        apprise = require("apprise", "apprise")
        # A redirect turns a POST into a GET, whose success would pass for a delivery.
        self._client = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False, http_redirects=False))
        with unlogged(*_LIBRARIES):
            added = self._client.add(options.url.get_secret_value().strip())
        if not added:
            raise ValueError("Apprise cannot use `url`; `apprise --dry-run -vv -b test URL` says why")
        if len(self._client) > 1:
            raise ValueError("give each Apprise URL a sink of its own, so that each is retried on its own")
        service = self._client[0]
        if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # the service would refuse a long one
            service.overflow_mode = apprise.OverflowMode.TRUNCATE

    def send(self, notification: Notification) -> None:
        message = compose(notification)
        with unlogged(*_LIBRARIES) as records:
            sent = self._client.notify(
                title=_without_mentions(message.title),
                body=message._replace(body=_without_mentions(message.body)).text,
                body_format="text",
                notify_type="failure" if notification.event == "opened" else "success",
                timeout=self.options.timeout.total_seconds(),
            )
        if not sent:
            cause = "no answer in time" if sent.timeout_count else _cause(records)
            raise SinkError(f"Apprise could not send to {self._client[0].service_name}: {cause}")


def _without_mentions(text: str) -> str:
    return _TRIGGER.sub("\\g<0>\N{ZERO WIDTH SPACE}", text)


def _cause(records: list[logging.LogRecord]) -> str:
    """The cause of a failure, in fixed words. Only Apprise's log has it, and that may hold secrets."""
    text = " ".join(record.getMessage() for record in records if record.levelno >= logging.WARNING)
    if status := re.search(r"\berror=(\d{3})\b", text):
        return f"answered {status[1]}"
    if "connection error" in text.lower():
        return "cannot connect, or no answer"
    return "`apprise -vv -b test URL` says why"


@hookimpl
def register_sinks(register: RegisterSink) -> None:
    register("apprise", AppriseSink)
