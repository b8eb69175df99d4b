"""`morse watch` in a process of its own, against pipes and servers on loopback."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread, Timer

import pytest
import streams
import trustme
from media import beep_time, decode, encode, marked, tree

from morse_cli.video.address import Address

BRIEF = "--before", "1s", "--after", "0.2s"
MORSE = """
import sys, time, types, media
from morse_cli import cli, video
import morse_cli.video.address

class Model(media.RedMeansMoving):
    def masks(self, *given, **more):
        for mask in super().masks(*given, **more):
            time.sleep({delay})
            yield mask

morse_cli.video.address.STALL_SECONDS = 1.0
sys.modules["morse_cli.segmenter"] = types.SimpleNamespace(Segmenter=lambda settings: Model())
cli.main()
"""


@pytest.fixture
def start(tmp_path):
    """Starts a process that lasts a minute at most."""
    started, tests = [], str(Path(__file__).parent)

    def run(*command, **options):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([tests, *sys.path])}
        process = subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, **options)
        started.append((process, timer := Timer(60, process.kill)))
        timer.start()
        return process

    yield run
    for process, timer in started:
        timer.cancel()
        process.kill()
        process.wait()


@pytest.fixture
def watch(start):
    def run(*arguments, delay=0, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        script = MORSE.format(delay=delay)
        return start(sys.executable, "-c", script, "watch", *arguments, **pipes, **options)

    return run


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def await_port(port):
    for _ in range(200):
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.05)


@pytest.fixture(params=["http", "rtsp"])
def camera(request, start, port, tmp_path):
    """Its address, and a function that starts its server."""
    address = f"{request.param}://{streams.LOGIN}@127.0.0.1:{port}/camera"
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    if request.param == "rtsp" and not shutil.which("mediamtx"):
        pytest.skip("needs the RTSP server mediamtx")

    def serve():
        if request.param == "http":
            server = start(sys.executable, streams.__file__, str(port), **quiet)
            await_port(port)
            return server
        user, password = streams.LOGIN.split(":")
        rights = [{"action": "publish"}, {"action": "read"}]
        settings = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False) | {
            "rtspAddress": f"127.0.0.1:{port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": user, "pass": password, "permissions": rights}],
            "paths": {"camera": {}},
        }
        (tmp_path / "server.yml").write_text(json.dumps(settings))
        server = start("mediamtx", "server.yml", stdout=subprocess.PIPE)
        await_port(port)
        start(sys.executable, streams.__file__, address, **quiet)
        next(line for line in server.stdout if "publishing" in line)
        return server

    return address, serve


def next_line(process):
    return json.loads(process.stdout.readline())


def interrupted(process):
    process.send_signal(signal.SIGINT)
    out, err = process.communicate()
    assert process.returncode == 0, err
    return [json.loads(line) for line in out.splitlines()], err


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stalled"])
def test_it_outlasts_its_server_and_never_shows_the_password(watch, camera, blow, tmp_path):
    address, serve = camera
    server, process = serve(), watch(address, *BRIEF, "--clips", "cuts")
    lines = [next_line(process)]
    server.send_signal(blow)
    lines.append(next_line(process))
    server.kill()
    server.wait()
    serve()
    lines.append(next_line(process))
    rest, err = interrupted(process)
    lines += rest
    kinds = [(line["type"], line["event"]) for line in lines]
    assert kinds == [("start", 1), ("end", 1), ("start", 2), ("end", 2)]
    assert lines[1]["motion_end_seconds"] < lines[2]["motion_start_seconds"]
    assert "did not use" not in err
    assert "reconnecting" in err and "connected again" in err
    clips = tree(tmp_path / "cuts")
    assert sorted(f"cuts/{name}" for name in clips) == [lines[1]["clip"], lines[3]["clip"]]
    assert all(len(decode(tmp_path / "cuts" / name)[0]) > 5 for name in clips)
    assert "hunter2" not in f"{lines}{err}{clips}"


def test_a_slow_model_drops_frames_and_does_not_fall_behind(watch, start, port):
    start(sys.executable, streams.__file__, str(port), stderr=subprocess.DEVNULL)
    await_port(port)
    process = watch(f"http://{streams.LOGIN}@127.0.0.1:{port}/", *BRIEF, delay=0.15)
    starts = [
        (line["motion_start_seconds"], time.monotonic())
        for line in (next_line(process) for _ in range(3))
        if line["type"] == "start"
    ]
    # With every frame it would take three times as long as the stream does.
    assert starts[1][1] - starts[0][1] < 2 * (starts[1][0] - starts[0][0])
    assert "dropping frames" in interrupted(process)[1]


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("a.ts", {"options": {"g": "5", "crf": "10"}, "beep": 3}),
        ("a.mkv", {"codec": "ffv1", "options": {"g": "1"}}),
    ],
)
def test_a_piped_file_loses_nothing_and_its_clip_begins_early(watch, start, tmp_path, name, more):
    source = encode(tmp_path / name, marked(60, shown=range(30, 40)), 10, **more)
    pipe = start("cat", source, stdout=subprocess.PIPE).stdout
    out, err = watch("-", *BRIEF, "--clips", "cuts", delay=0.01, stdin=pipe).communicate()
    assert "60 frames, 0 dropped, 1 event" in err
    begun, ended = map(json.loads, out.splitlines())
    assert (begun["start_seconds"], begun["motion_start_seconds"]) == (2, 3)
    assert (ended["end_seconds"], len(ended["tracks"])) == (4.2, 1)
    times, pictures = decode(clip := tmp_path / ended["clip"])
    red = [number for number, rgb in enumerate(pictures) if rgb[..., 0].max() > 200]
    assert 10 <= red[0] <= 20 and len(red) == 10
    assert "beep" not in more or beep_time(clip) == pytest.approx(times[red[0]], abs=0.06)


@pytest.mark.parametrize(
    "path", ["admin:hunter2@{}/a", "admin:hun/ter@2@{}/a", "{}/a?password=hunter2"]
)
@pytest.mark.parametrize("command", ["watch", "events", "segment"])
def test_a_refusal_hides_the_password(morse, port, command, path):
    address = "http://" + path.format(f"127.0.0.1:{port}")
    if "/ter" in path and command == "watch":  # FFmpeg would look for a host called admin
        assert Address.parse(address).name == "http://..."
        return
    ran = morse(command, address)
    assert ran.refused(1, "cannot be opened" if command == "watch" else "only `watch`")
    assert "hun" not in ran.err + ran.out


def test_other_schemes_are_refused(morse):
    assert morse("watch", "file:///clip.mp4").refused(2, "rtsp or http")


@pytest.fixture
def server(tmp_path):
    """Serves `a.ts`, with its length but no seeking, once `serve_forever` is called."""
    encode(tmp_path / "a.ts", marked(60, shown=range(30, 40)), 10)
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as own:
        yield own
        own.shutdown()


@pytest.mark.parametrize("name", ["a.ts", "a.m3u8"])
def test_a_served_file_is_read_once(watch, server, tmp_path, name):
    Thread(target=server.serve_forever).start()
    playlist = "#EXTM3U", "#EXT-X-TARGETDURATION:6", "#EXTINF:6,", "a.ts", "#EXT-X-ENDLIST"
    (tmp_path / "a.m3u8").write_text("\n".join(playlist))
    err = watch(f"http://127.0.0.1:{server.server_port}/{name}").communicate()[1]
    assert "60 frames, 0 dropped, 1 event" in err


def test_a_certificate_must_be_trusted_and_the_hosts_own(watch, server, tmp_path, monkeypatch):
    def told(host):
        return watch(f"https://{host}:{server.server_port}/a.ts").communicate()[1]

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(tmp_path / "trusted.pem")
    authority.issue_cert("localhost").configure_cert(context)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    Thread(target=server.serve_forever).start()
    assert "cannot be opened" in told("localhost")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted.pem"))
    assert "1 event" in told("localhost")
    assert "cannot be opened" in told("127.0.0.1")
