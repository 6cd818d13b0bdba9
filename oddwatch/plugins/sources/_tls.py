"""The options of a client that speaks TLS."""

import ssl
from typing import Self

from pydantic import model_validator

from oddwatch.plugins import ConfigPath, Options, SourceError


class TlsOptions(Options):
    ca_file: ConfigPath | None = None
    """A PEM file of the authorities to trust, in place of the system's."""

    cert_file: ConfigPath | None = None
    """A client certificate in PEM, for a server that asks for one."""

    key_file: ConfigPath | None = None
    """The client certificate's unencrypted key, unless `cert_file` holds it."""

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.key_file and not self.cert_file:
            raise ValueError("key_file needs cert_file")
        return self

    def ssl_context(self) -> ssl.SSLContext:
        """A context that verifies the server's certificate and name."""
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise SourceError(f"cannot use ca_file {self.ca_file}: {error}") from None
        if self.cert_file:
            try:
                # Without a password, OpenSSL would ask for one at the terminal.
                context.load_cert_chain(self.cert_file, self.key_file, password="")
            except OSError as error:
                raise SourceError(f"cannot use cert_file {self.cert_file} and its key: {error}") from None
        return context
