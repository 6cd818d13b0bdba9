import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import orjson
from pydantic import Field, field_validator

from oddwatch import plugins
from oddwatch.clock import iso
from oddwatch.plugins import Duration, Notification, RegisterSink, Sink, hookimpl
from oddwatch.plugins.message import compose, one_line
from oddwatch.plugins.sinks._http import Headers, Url, post, reveal

_PATH = "/api/v2/alerts"
_BATCH = 200  # alerts in one request
_OWN_LABELS = ("alertname", "monitor", "kind", "incident")

# Alertmanager tells nobody of an alert that ends within a route's group_wait, by default 30 s.
_SHORTEST = timedelta(minutes=2)
_REMEMBERED = timedelta(minutes=10)  # longer than the daemon repeats a resolution


class AlertmanagerSink(Sink):
    """Keeps one Prometheus Alertmanager alert firing for each open incident."""

    class Options(plugins.Options):
        url: Url
        """Alertmanager's address, such as http://127.0.0.1:9093. It may hold `user:password@`."""
        labels: dict[str, str] = Field(default={})
        """Labels to put on every alert, for routing: `{ severity = "page" }`."""
        headers: Headers = Field(default={})
        """Further request headers, such as `Authorization`. Their values are kept secret."""
        timeout: Duration = timedelta(seconds=10)
        """How long to wait for Alertmanager."""

        @field_validator("labels")
        @classmethod
        def _legal(cls, labels: dict[str, str]) -> dict[str, str]:
            for name in labels:
                if name in _OWN_LABELS:
                    raise ValueError(f"the label {name} is set by oddwatch")
                if name != _label_name(name):
                    raise ValueError(f"{name!r} is not a label's name: try {_label_name(name)}")
            return labels

    options: Options
    repeats = True

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._ends: dict[int, datetime] = {}  # by incident: when its alert ends, or may end at the earliest

    def send(self, notification: Notification) -> None:
        number, now = notification.incident.id, _now()
        if notification.event == "opened":
            self._ends[number] = now + _SHORTEST
        else:
            self._ends[number] = max(self._ends.get(number, now), now)
        self._post([notification])

    def repeat(self, notifications: Sequence[Notification]) -> None:
        forgotten = _now() - _REMEMBERED
        self._ends = {number: end for number, end in self._ends.items() if end > forgotten}
        for first in range(0, len(notifications), _BATCH):
            self._post(notifications[first : first + _BATCH])

    def _post(self, notifications: Sequence[Notification]) -> None:
        base, mark, query = self.options.url.get_secret_value().partition("?")
        url = base.partition("#")[0].rstrip("/").removesuffix(_PATH) + _PATH + mark + query
        body = orjson.dumps([self._alert(notification) for notification in notifications])
        reply = post(url, body, self.options.timeout.total_seconds(), reveal(self.options.headers))
        if not reply.ok:
            # Retry even a 400: the alerts are valid, so the cause is a clock, a proxy or a wrong URL.
            early = "start time must be before end time" in reply.text
            raise reply.error("this machine's clock is ahead of Alertmanager's" if early else "")

    def _alert(self, notification: Notification) -> dict[str, Any]:
        incident, message = notification.incident, compose(notification)
        # Alertmanager identifies an alert by its labels. They include the incident's id, so that repeating an
        # old resolution cannot end the entity's next incident.
        own = ("oddwatch", incident.monitor, incident.kind, str(incident.id))
        labels = dict(zip(_OWN_LABELS, own, strict=True)) | self.options.labels
        for column, value in sorted(incident.entity.items()):
            name = _label_name(column)
            while name in labels:
                name = f"entity_{name}"
            labels[name] = value
        annotations = {
            "summary": message.title,
            "description": message.body,
            "features": one_line(", ".join(incident.features), 1000),
            "looks_like": incident.looks_like,
            "reason": incident.reason,
            "start": iso(incident.start),
            "end": incident.end and iso(incident.end),
        }
        alert: dict[str, Any] = {
            "labels": labels,
            "annotations": {name: text for name, text in annotations.items() if text},
            # Use the present time: an alert that started over group_wait ago is sent without its group.
            # Repeats do not move the start, because Alertmanager keeps the earliest.
            "startsAt": iso(_now()),
        }
        if message.link:
            alert["generatorURL"] = message.link
        if notification.event == "resolved":
            end = self._ends.setdefault(incident.id, _now())
            alert |= {"startsAt": iso(end - _SHORTEST), "endsAt": iso(end)}
        return alert


def _now() -> datetime:
    return datetime.now(UTC)


def _label_name(text: str) -> str:
    return re.sub("[^a-zA-Z0-9_]|^(?=[0-9]|$)", "_", text)


@hookimpl
def register_sinks(register: RegisterSink) -> None:
    register("alertmanager", AlertmanagerSink)
