import base64
import hmac
import time
from datetime import timedelta

import orjson
from pydantic import Field, SecretStr, field_validator

from oddwatch import plugins
from oddwatch.clock import iso
from oddwatch.plugins import Duration, Notification, RegisterSink, Sink, hookimpl
from oddwatch.plugins.message import compose
from oddwatch.plugins.sinks._http import Headers, Url, post, reveal


class WebhookSink(Sink):
    """Posts each opening and resolution as JSON, signed by the Standard Webhooks scheme."""

    class Options(plugins.Options):
        url: Url
        """Where to post. It is kept secret, so it may hold a token or `user:password@`."""
        secret: SecretStr | None = None
        """Signs each request. `whsec_` and base64 is decoded to give the key; other text is the key."""
        headers: Headers = Field(default={})
        """Further request headers, such as `Authorization`. Their values are kept secret."""
        timeout: Duration = timedelta(seconds=10)
        """How long to wait for the receiver."""

        @field_validator("secret")
        @classmethod
        def _usable(cls, secret: SecretStr | None) -> SecretStr | None:
            if secret is not None and not _key(secret):
                raise ValueError("must not be empty")
            return secret

    options: Options

    def send(self, notification: Notification) -> None:
        body, now = _payload(notification), int(time.time())
        headers = {"webhook-id": notification.id, "webhook-timestamp": str(now)}
        if self.options.secret is not None:
            digest = hmac.digest(
                _key(self.options.secret), f"{notification.id}.{now}.".encode() + body, "sha256"
            )
            headers["webhook-signature"] = f"v1,{base64.b64encode(digest).decode()}"
        reply = post(
            self.options.url.get_secret_value(),
            body,
            self.options.timeout.total_seconds(),
            reveal(self.options.headers) | headers,
        )
        if not reply.ok:
            # Retry most 4xx too: a stale secret gives 400 and a deployment 404, and both get fixed.
            raise reply.error(retry=reply.status not in (410, 413))


def _key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value().strip()
    if not text.startswith("whsec_"):
        return text.encode()
    encoded = text.removeprefix("whsec_")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise ValueError("what follows whsec_ must be base64") from None


def _payload(notification: Notification) -> bytes:
    incident, message = notification.incident, compose(notification)
    times = {"start": iso(incident.start), "end": incident.end and iso(incident.end)}
    blame = [part.model_dump() | {"time": part.time and iso(part.time)} for part in incident.blame]
    return orjson.dumps(
        {
            "id": notification.id,
            "event": notification.event,
            "incident": incident.model_dump() | times | {"blame": blame},
            "title": message.title,
            "text": message.body,
            "link": message.link,
        }
    )


@hookimpl
def register_sinks(register: RegisterSink) -> None:
    register("webhook", WebhookSink)
