"""Responses taken straight from the socket, from a server that the test plays."""

import asyncio
import random
import ssl
import subprocess

import pytest
import uvloop
from aiokafka.conn import create_conn
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.admin import ApiVersionResponse_v0
from aiokafka.protocol.fetch import FetchRequest, FetchResponse_v4

from streamdbn.worker.kafka import patches
from streamdbn.worker.kafka.receiving import Frames


def sized(body):
    return len(body).to_bytes(4) + body


@pytest.mark.parametrize("seed", range(20))
def test_frames_come_whole_however_their_bytes_are_cut(seed):
    generator = random.Random(seed)
    sizes = [0, 1, 3, 100, 16_379, 16_380, 16_381, 16_384, 70_000]
    bodies = [generator.randbytes(generator.choice(sizes)) for _ in range(30)]
    stream = memoryview(b"".join(map(sized, bodies)))
    delivered = []
    frames = Frames()
    while stream:
        room = frames.room()
        assert len(room)
        count = min(generator.choice([1, 2, 5, 5000, 10**6]), len(room), len(stream))
        room[:count] = stream[:count]
        stream = stream[count:]
        delivered += frames.note_filled(count)
    assert list(map(bytes, delivered)) == bodies


def fetch_answered_with(answer, server_tls=None, **security):
    """`answer` takes the request's correlation id, and gives all that the server sends before it hangs up."""

    async def next_number(reader):
        request = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
        return request[4:8]

    async def serve(reader, writer):
        versions = ApiVersionResponse_v0(0, [(FetchRequest.API_KEY, 4, 4)])
        writer.write(sized(await next_number(reader) + versions.encode()))
        writer.write(answer(await next_number(reader)))
        writer.close()

    async def fetch():
        patches.apply_patches()
        async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=server_tls) as server:
            connection = await create_conn(*server.sockets[0].getsockname(), **security)
            try:
                return await connection.send(FetchRequest(0, 1, 1, 1, []))
            finally:
                await asyncio.wait_for(connection._closed_fut, 30)
                assert not connection.connected()

    return uvloop.run(fetch())


RECORDS = random.Random(0).randbytes(3_000_000)
RESPONSE = FetchResponse_v4(0, [("readings", [(2, 0, 9, 8, [(5, 6)], RECORDS)])])


def test_a_large_fetch_is_read_as_it_was_sent():
    assert fetch_answered_with(lambda number: sized(number + RESPONSE.encode())) == RESPONSE


def test_a_large_fetch_is_read_through_tls(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    identity = ["-subj", "/CN=broker", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", key, "-out", certificate]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *identity, *files], check=True)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(certificate, key)
    security = {"security_protocol": "SSL", "ssl_context": ssl.create_default_context(cafile=certificate)}
    assert fetch_answered_with(lambda number: sized(number + RESPONSE.encode()), server, **security) == RESPONSE


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(lambda number: b"", id="nothing"),
        pytest.param(lambda number: sized(number + RESPONSE.encode())[:-1], id="cut off"),
        pytest.param(lambda number: sized(number + RESPONSE.encode()[:-1]), id="too short for its records"),
        pytest.param(lambda number: sized(b"\0\0\0\x63" + RESPONSE.encode()), id="to another request"),
        pytest.param(lambda number: b"\xff\xff\xff\xf0", id="of negative size"),
    ],
)
def test_a_wrong_answer_fails_the_request_and_closes_the_connection(answer):
    with pytest.raises(KafkaConnectionError):
        fetch_answered_with(answer)
