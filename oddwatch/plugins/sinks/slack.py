import html
import re
from datetime import timedelta
from typing import Any
from urllib.parse import quote

import orjson

from oddwatch import plugins
from oddwatch.plugins import Duration, Notification, RegisterSink, Sink, hookimpl
from oddwatch.plugins.message import compose
from oddwatch.plugins.sinks._http import Url, post

_FINAL = {"invalid_payload", "invalid_blocks", "no_service", "channel_is_archived"}


class SlackSink(Sink):
    """Posts to a Slack channel through an incoming webhook."""

    class Options(plugins.Options):
        url: Url
        """The incoming webhook's URL, which also decides the channel. It is kept secret."""
        timeout: Duration = timedelta(seconds=10)
        """How long to wait for Slack."""

    options: Options
    groups = True
    holds_alerts = False
    pause = 1.0

    def send(self, notification: Notification) -> None:
        url = self.options.url.get_secret_value()
        reply = post(url, orjson.dumps(_payload(notification)), self.options.timeout.total_seconds())
        if not reply.ok:
            # Show the body only if it is one of Slack's error codes, and not another server's error page.
            name = reply.text if re.fullmatch("[a-z_]{1,60}", reply.text) and reply.text not in url else ""
            raise reply.error(name, retry=name not in _FINAL)
        if reply.text != "ok":
            raise reply.error("but not with Slack's `ok`; is `url` an incoming webhook's?")


def _payload(notification: Notification) -> dict[str, Any]:
    message = compose(notification)
    # In plain_text a name such as *a* or @channel is neither markup nor a mention.
    blocks: list[dict[str, Any]] = [
        {"type": kind, "text": {"type": "plain_text", "text": _escape(text, limit), "emoji": False}}
        for kind, text, limit in [("header", message.title, 150), ("section", message.body, 3000)]
    ]
    if message.link:
        link = _escape(quote(message.link, safe=":/?#[]@&=+%"), 2900)
        text = {"type": "mrkdwn", "text": f"<{link}|Open in oddwatch>", "verbatim": True}
        blocks.append({"type": "section", "text": text})
    return {"text": _escape(message.title, 3000), "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _escape(text: str, limit: int) -> str:
    text = html.escape(text, quote=False)
    # Counted in UTF-16, the stricter reading of Slack's "characters": an emoji is two.
    units = text.encode("utf-16-le")
    if len(units) <= 2 * limit:
        return text
    return re.sub("&[a-z]*$", "", units[: 2 * limit - 2].decode("utf-16-le", "ignore")) + "…"


@hookimpl
def register_sinks(register: RegisterSink) -> None:
    register("slack", SlackSink)
