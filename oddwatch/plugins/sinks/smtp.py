import hashlib
import re
import smtplib
import ssl
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from email.utils import formataddr, getaddresses
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from oddwatch import plugins
from oddwatch.addresses import is_loopback
from oddwatch.plugins import Duration, Notification, RegisterSink, Sink, SinkError, hookimpl
from oddwatch.plugins.message import compose, one_line

_Refusals = dict[str, tuple[int, bytes]]


def _address(text: str) -> str:
    found = getaddresses([text])
    if len(found) == 1 and text.isprintable() and re.fullmatch(r"[!-?A-~]+@[!-?A-~]+", found[0][1]):
        return formataddr(found[0])
    raise ValueError("expected one ASCII address, such as ops@example.com or Ops <ops@example.com>")


def _bare(address: str) -> str:
    return getaddresses([address])[0][1]


_Address = Annotated[str, AfterValidator(_address)]
_Addresses = Annotated[list[_Address], BeforeValidator(lambda to: [to] if isinstance(to, str) else to)]


class SmtpSink(Sink):
    """Sends plain-text mail."""

    class Options(plugins.Options):
        host: str
        """The mail server's name or address, without a port."""
        port: int | None = Field(default=None, ge=1, le=65535)
        """By default 587, or 465 with `tls = "implicit"`, or 25 with `tls = "none"`."""
        tls: Literal["starttls", "implicit", "none"] | None = None
        """By default `implicit` on port 465 and `starttls` on others. Both verify the certificate."""
        sender: _Address
        """The From address, with a name if you like: `oddwatch <oddwatch@example.com>`."""
        to: _Addresses = Field(min_length=1)
        """An address, or a list of them."""
        username: str | None = None
        """The account to log in to, if the server asks for one."""
        password: SecretStr | None = None
        """The account's password. It needs TLS, unless the server is on loopback."""
        timeout: Duration = timedelta(seconds=30)
        """How long to wait for each of the server's answers."""

        @model_validator(mode="after")
        def _usable(self) -> Self:
            if not re.fullmatch(r"[\w.-]+|[0-9a-fA-F.]*(:[0-9a-fA-F.]*){2,}", self.host):
                raise ValueError("`host` is a name or an address alone; give the port as `port`")
            if (self.username is None) != (self.password is None):
                raise ValueError("give both `username` and `password`, or neither")
            if self.password is not None:
                if self.tls == "none" and not is_loopback(self.host):
                    raise ValueError('with tls = "none" the password would cross the network in clear')
                if not f"{self.username}{self.password.get_secret_value()}".isascii():
                    raise ValueError("`username` and `password` must be ASCII")
            return self

    options: Options
    groups = True
    holds_alerts = False

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._tls = options.tls or ("implicit" if options.port == 465 else "starttls")
        self._port = options.port or {"starttls": 587, "implicit": 465, "none": 25}[self._tls]
        self._pending: dict[str, list[str]] = {}  # by notification id: the recipients left for the retry

    def send(self, notification: Notification) -> None:
        recipients = self._pending.get(notification.id) or [_bare(to) for to in self.options.to]
        try:
            refused = self._deliver(self._mail(notification), recipients)
        except smtplib.SMTPRecipientsRefused as error:
            refused = error.recipients
            if notification.id not in self._pending or any(code == 421 for code, _ in refused.values()):
                # Nobody got the mail, or the server hung up. Retry, since the set-up may get fixed.
                raise SinkError(_refusals(refused)) from None
        except smtplib.SMTPAuthenticationError as error:  # its text may quote the credentials
            raise SinkError(f"the server refused the username or password ({error.smtp_code})") from None
        except smtplib.SMTPResponseException as error:
            # Only a refusal of the message itself is final. The rest concern the set-up.
            final = isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500
            raise SinkError(
                f"answered {_reply(error.smtp_code, error.smtp_error)}", retry=not final
            ) from None
        except OSError as error:
            raise SinkError(f"cannot send through {self.options.host}:{self._port}: {error}") from None

        self._pending.pop(notification.id, None)
        if refused:
            if deferred := any(code < 500 for code, _ in refused.values()):
                self._pending[notification.id] = list(refused)
            raise SinkError(f"sent to the others, but {_refusals(refused)}", retry=deferred)

    def _deliver(self, mail: EmailMessage, recipients: list[str]) -> _Refusals:
        options, timeout = self.options, self.options.timeout.total_seconds()
        server: smtplib.SMTP
        if self._tls == "implicit":
            server = smtplib.SMTP_SSL(
                options.host, self._port, timeout=timeout, context=ssl.create_default_context()
            )
        else:
            server = smtplib.SMTP(options.host, self._port, timeout=timeout)
        with closing(server):
            if self._tls == "starttls":
                server.ehlo_or_helo_if_needed()
                if not server.has_extn("starttls"):
                    raise SinkError('the server offers no STARTTLS; for a local relay, set tls = "none"')
                server.starttls(context=ssl.create_default_context())
            if options.username is not None and options.password is not None:
                server.login(options.username, options.password.get_secret_value())
            refused = server.send_message(mail, _bare(options.sender), recipients)
            with suppress(OSError):  # the mail is already accepted, even if QUIT fails
                server.quit()
            return refused

    def _mail(self, notification: Notification) -> EmailMessage:
        message, mail = compose(notification), EmailMessage()
        domain = _bare(self.options.sender).rpartition("@")[2]
        mail["From"] = self.options.sender
        mail["To"] = ", ".join(self.options.to)
        # "=?" would start an encoded word, which may decode to a line break.
        mail["Subject"] = f"[oddwatch] {message.title}".replace("=?", "= ?")
        mail["Date"] = datetime.now(UTC)
        mail["Message-ID"] = f"<{_digest(notification.id)}@{domain}>"  # the same on a retry
        mail["References"] = f"<k{_digest(notification.key)}@{domain}>"  # threads an opening with its end
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(message.text, cte="quoted-printable")
        return mail


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def _reply(code: int, text: bytes | str) -> str:
    return one_line(f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}", 200)


def _refusals(refused: _Refusals) -> str:
    return "the server refused " + ", ".join(f"{to} ({_reply(*reply)})" for to, reply in refused.items())


@hookimpl
def register_sinks(register: RegisterSink) -> None:
    register("smtp", SmtpSink)
