import hashlib
import re
from datetime import timedelta
from typing import Any, Literal

import orjson
from pydantic import SecretStr, field_validator

from oddwatch import plugins
from oddwatch.clock import iso
from oddwatch.plugins import Duration, Notification, RegisterSink, Sink, hookimpl
from oddwatch.plugins.message import compose, one_line
from oddwatch.plugins.sinks._http import Url, post


class PagerDutySink(Sink):
    """Triggers and resolves PagerDuty alerts through the Events API v2."""

    class Options(plugins.Options):
        routing_key: SecretStr
        """The 32-character integration key of a service's Events API v2 integration."""
        severity: Literal["critical", "error", "warning", "info"] = "error"
        """The severity of every alert, from which a service may derive its urgency."""
        url: Url = SecretStr("https://events.pagerduty.com/v2/enqueue")
        """Where to send events. The default serves US accounts; in the EU it is
        https://events.eu.pagerduty.com/v2/enqueue."""
        timeout: Duration = timedelta(seconds=10)
        """How long to wait for PagerDuty."""

        @field_validator("routing_key")
        @classmethod
        def _whole(cls, key: SecretStr) -> SecretStr:
            # PagerDuty refuses a malformed key with a 400, which is never retried.
            text = key.get_secret_value().strip()
            if not re.fullmatch("[!-~]{32}", text):
                raise ValueError("expected an integration key of 32 characters, not an API token")
            return SecretStr(text)

    options: Options
    groups = True

    def send(self, notification: Notification) -> None:
        if notification.event == "resolved" and notification.still_open:
            return
        routing_key, key = self.options.routing_key.get_secret_value(), notification.key
        event = {
            "routing_key": routing_key,
            "dedup_key": key if len(key) <= 255 else hashlib.sha256(key.encode()).hexdigest(),
            **(
                self._trigger(notification) if notification.event == "opened" else {"event_action": "resolve"}
            ),
        }
        url, timeout = self.options.url.get_secret_value(), self.options.timeout.total_seconds()
        reply = post(url, orjson.dumps(event), timeout)
        if reply.status == 400:
            raise reply.error(one_line(reply.text.replace(routing_key, "***"), 200), retry=False)
        if reply.status == 429:  # it sends no Retry-After, and asks for a long pause
            raise reply._replace(after=reply.after or 120.0).error()
        if reply.status != 202:
            raise reply.error("the Events API answers 202; check `url`" if reply.ok else "")

    def _trigger(self, notification: Notification) -> dict[str, Any]:
        message = compose(notification)
        return {
            "event_action": "trigger",
            "client": "oddwatch",
            "links": [{"href": message.link, "text": "Open in oddwatch"}] if message.link else [],
            "payload": {
                "summary": message.title,
                "source": one_line(notification.incident.monitor, 255) or "oddwatch",
                "severity": self.options.severity,
                "class": notification.incident.kind,
                "timestamp": iso(min(incident.start for incident in notification.incidents)),
                "custom_details": {"details": message.body, "incidents": len(notification.incidents)},
            },
        }


@hookimpl
def register_sinks(register: RegisterSink) -> None:
    register("pagerduty", PagerDutySink)
