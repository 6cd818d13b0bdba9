import email
import email.policy
import socket
from contextlib import ExitStack

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from pydantic import ValidationError

from oddwatch.plugins.sinks.smtp import SmtpSink
from tests.plugins.sinks.samples import AWKWARD, SECRET, awkward, build, failure, opened, resolved
from tests.servers import free_port

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")

ANN, BOB = "ann@example.com", "bob@example.com"
LOGIN = {"username": "me", "password": SECRET}


class Postbox:
    def __init__(self):
        self.envelopes, self.logins, self.refuse, self.verdict, self.goodbye = [], [], {}, "250 OK", "221 Bye"

    @property
    def mails(self):
        return [email.message_from_bytes(e.content, policy=email.policy.default) for e in self.envelopes]

    def authenticate(self, server, session, envelope, mechanism, data):
        self.logins.append(data.password.decode())
        good = data.password == SECRET.encode()
        return AuthResult(success=good, handled=False, message=None if good else f"535 {data.password}")

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refuse:
            envelope.rcpt_tos.append(address)
        return self.refuse.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        if self.verdict.startswith("250"):
            self.envelopes.append(envelope)
        return self.verdict

    async def handle_QUIT(self, server, session, envelope):
        return self.goodbye


@pytest.fixture
def box():
    return Postbox()


@pytest.fixture
def serve(box):
    """Start a server with these settings, and give its port."""

    def start(**settings):
        server = Controller(box, "127.0.0.1", free_port(), authenticator=box.authenticate, **settings)
        server.start()
        stack.callback(server.stop)
        return server.port

    with ExitStack() as stack:
        yield start


def mailer(port, **options):
    defaults = {"host": "127.0.0.1", "port": port, "sender": "Wächter <odd@example.com>", "to": [ANN, BOB]}
    return build(SmtpSink, **defaults | options)


@pytest.fixture
def sink(serve):
    return mailer(serve(), tls="none")


def test_mail(sink, box):
    for notification in opened(), opened(), resolved():
        sink.send(notification)
    first, again, last = box.mails
    assert (box.envelopes[0].mail_from, box.envelopes[0].rcpt_tos) == ("odd@example.com", [ANN, BOB])
    assert first["Subject"] == "[oddwatch] pump is behaving oddly: flow, pressure"
    assert first["From"] == "Wächter <odd@example.com>"
    assert first["Date"].datetime.tzinfo
    assert first.get_content().splitlines()[-1] == "https://oddwatch.example/incidents/7"
    assert first["Message-ID"] == again["Message-ID"] != last["Message-ID"]
    assert first["References"] == last["References"]


@pytest.mark.parametrize("name", [AWKWARD, "=?utf-8?q?a=0D=0ABcc:_x@example.com?=", "é" * 500], ids=len)
def test_names_stay_out_of_the_headers(sink, box, name):
    sink.send(opened())
    sink.send(opened(awkward(name)))
    plain, odd = box.mails
    assert odd.keys() == plain.keys()
    assert odd["Subject"].isprintable()
    assert box.envelopes[1].rcpt_tos == [ANN, BOB]
    assert box.envelopes[1].content.isascii()


def test_starttls_and_login_by_default(serve, box, tls, trusted):
    mailer(serve(tls_context=tls, require_starttls=True, auth_required=True), to=ANN, **LOGIN).send(opened())
    assert (box.logins, box.envelopes[0].rcpt_tos) == ([SECRET], [ANN])


def test_implicit_tls(serve, box, tls, trusted):
    mailer(serve(ssl_context=tls, auth_require_tls=False), tls="implicit", **LOGIN).send(opened())
    assert len(box.mails) == 1


@pytest.mark.parametrize(("mode", "setting"), [("starttls", "tls_context"), ("implicit", "ssl_context")])
def test_an_unknown_certificate_gets_no_password(serve, box, tls, mode, setting):
    error = failure(mailer(serve(**{setting: tls}), tls=mode, **LOGIN))
    assert "CERTIFICATE_VERIFY_FAILED" in str(error)
    assert (error.retry, box.logins) == (True, [])


def test_a_certificate_for_another_host_gets_no_password(serve, box, tls, trusted):
    assert "mismatch" in str(failure(mailer(serve(tls_context=tls), host="localhost", **LOGIN)))
    assert box.logins == []


def test_it_never_falls_back_to_clear_text(serve, box):
    assert "no STARTTLS" in str(failure(mailer(serve(auth_require_tls=False), **LOGIN)))
    assert (box.logins, box.mails) == ([], [])


def test_a_wrong_password_is_retried_and_not_shown(serve):
    error = failure(mailer(serve(auth_require_tls=False), tls="none", username="me", password=f"{SECRET}x"))
    assert (error.retry, str(error)) == (True, "the server refused the username or password (535)")


@pytest.mark.parametrize(("verdict", "retry"), [("451 try later", True), ("554 looks like spam", False)])
def test_a_refused_message(sink, box, verdict, retry):
    box.verdict = verdict
    error = failure(sink)
    assert (str(error), error.retry) == (f"answered {verdict}", retry)


def test_a_mail_that_nobody_got_is_retried(sink, box):
    box.refuse = dict.fromkeys([ANN, BOB], "554 relay denied")
    assert failure(sink).retry


def test_a_retry_goes_only_to_those_who_were_put_off(sink, box):
    box.refuse = {BOB: "450 greylisted"}
    assert failure(sink).retry
    assert failure(sink).retry
    box.refuse = {}
    sink.send(opened())
    assert [envelope.rcpt_tos for envelope in box.envelopes] == [[ANN], [BOB]]


def test_one_dead_address_is_reported_and_not_retried(sink, box):
    box.refuse = {BOB: "550 no such user"}
    error = failure(sink)
    assert f"{BOB} (550 no such user)" in str(error)
    assert (error.retry, box.envelopes[0].rcpt_tos) == (False, [ANN])


def test_a_rude_goodbye_is_still_a_delivery(sink, box):
    box.goodbye = "500 what"
    sink.send(opened())
    assert len(box.mails) == 1


def test_no_server_and_a_mute_one():
    assert failure(mailer(free_port())).retry
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert "timed out" in str(failure(mailer(mute.getsockname()[1], timeout="100ms")))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"host": "mail.example.com", "tls": "none"} | LOGIN, "in clear"),
        ({"host": "127.0.0.1.example.com", "tls": "none"} | LOGIN, "in clear"),
        ({"host": "mail.example.com:587"}, "give the port"),
        ({"username": "me"}, "both"),
        ({"username": "me", "password": "pässword"}, "ASCII"),
        ({"to": []}, "at least 1"),
        ({"to": "ann"}, "one ASCII address"),
        ({"to": f"{ANN}, {BOB}"}, "one ASCII address"),
        ({"sender": f"{ANN}\nBcc: {BOB}"}, "one ASCII address"),
    ],
)
def test_unusable_options(options, words):
    with pytest.raises(ValidationError, match=words):
        mailer(25, **options)
