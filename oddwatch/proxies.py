"""The HTTP client of every source, sink and heartbeat, and the proxy that it takes to each host.

httpx's own reading of NO_PROXY matches no range of addresses, and raises on most ways to write IPv6.
"""

import re
import ssl
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.request import getproxies

import httpx

from oddwatch.addresses import is_loopback

_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):(\d{1,5})")


def http_client(verify: ssl.SSLContext, **options: Any) -> httpx.Client:
    return httpx.Client(transport=_Transport(verify), trust_env=False, **options)


class _Transport(httpx.BaseTransport):
    """Chooses the proxy for each request, since a redirect may lead to another host."""

    def __init__(self, verify: ssl.SSLContext) -> None:
        self._verify = verify
        self._direct = httpx.HTTPTransport(verify=verify)
        self._proxied: dict[str, httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        url, proxies = request.url, getproxies()
        scheme = url.scheme if url.scheme in proxies else "all"
        exempt = any(_matches(entry, url) for entry in proxies.get("no", "").replace(",", " ").split())
        if scheme not in proxies or exempt or is_loopback(url.host):  # a proxy's loopback is not ours
            return self._direct.handle_request(request)
        proxy = proxies[scheme] if "://" in proxies[scheme] else f"http://{proxies[scheme]}"
        if proxy not in self._proxied:
            try:
                self._proxied[proxy] = httpx.HTTPTransport(verify=self._verify, proxy=proxy)
            except httpx.InvalidURL, ValueError, ImportError:  # these errors may quote the password
                raise httpx.ConnectError(
                    f"{scheme.upper()}_PROXY must be an http:// or https:// URL, or socks5:// with socksio"
                ) from None
        return self._proxied[proxy].handle_request(request)

    def close(self) -> None:
        for transport in (self._direct, *self._proxied.values()):
            transport.close()


def _matches(entry: str, url: httpx.URL) -> bool:
    """Whether one entry of NO_PROXY covers the URL. An entry that makes no sense covers nothing."""
    scheme, _, host = entry.lower().rstrip("/").rpartition("://")
    if scheme not in ("", "all", url.scheme):
        return False
    if with_port := _WITH_PORT.fullmatch(host):
        host = with_port[1]
        if int(with_port[2]) != (url.port or (443 if url.scheme == "https" else 80)):
            return False
    if host == "*":
        return True
    try:
        address = ip_address(url.host)
    except ValueError:
        host = host.removeprefix("*")
        return url.host == host or url.host.endswith(f".{host.removeprefix('.')}")
    try:
        return address in ip_network(re.sub(r"[][]", "", host), strict=False)
    except ValueError:
        return False
