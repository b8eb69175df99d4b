"""What `watch` may open, and what it may be called: an address can hold a password."""

import re
import ssl
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import av
from av.container import InputContainer

from morse_cli.errors import MorseError, OptionError
from morse_cli.video.container import FORMATS, PIXEL_LIMIT, open_input

STALL_SECONDS = 5.0
_PROTOCOLS = {"rtsp": "rtsp,rtsps,rtp,udp,tcp,tls", "http": "http,https,tcp,tls,crypto"}
_CAMERAS = {
    "linux": ("v4l2", "/dev/video{}"),
    "darwin": ("avfoundation", "{}"),
    "win32": ("dshow", "video={}"),
}
# FFmpeg would otherwise listen for five seconds before it gives a frame.
_QUICKLY = {"analyzeduration": "500000", "fpsprobesize": "5"}


@dataclass(frozen=True)
class Address:
    name: str
    kind: str  # pipe, file, camera, rtsp or http
    location: str = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> Address:
        if text == "-":
            return cls("standard input", "pipe", "fd:")
        if found := re.fullmatch(r"(?:/dev/video)?(\d+)|camera:(.+)", text):
            return cls(f"camera {found[1] or found[2]}", "camera", found[1] or found[2])
        if not (found := re.fullmatch(r"(\w+)://([^/?#]*)(.*)", text, re.DOTALL)):
            return cls(text, "file", text)
        scheme, authority, rest = found[1].lower(), found[2], found[3]
        # Some cameras take the password in the path. One with a slash spills into it, too.
        name = f"{scheme}://{'...' if '@' in rest else authority.rpartition('@')[2]}"
        if scheme.removesuffix("s") not in _PROTOCOLS:
            raise OptionError(f"{name}: give an rtsp or http address, a camera's number, or -")
        return cls(name, scheme.removesuffix("s"), f"{scheme}://{authority}{rest}")

    def open(self) -> InputContainer:
        if self.kind == "file":
            return open_input(Path(self.location))
        location, form, options = self.location, None, dict(_QUICKLY)
        if self.kind == "camera":
            form, pattern = _CAMERAS.get(sys.platform, _CAMERAS["linux"])
            location = pattern.format(location)
            options |= {"framerate": "30"} if form == "avfoundation" else {}
        else:
            options["protocol_whitelist"] = _PROTOCOLS.get(self.kind, "fd")
            options["format_whitelist"] = f"{FORMATS},mpjpeg,rtsp,hls"
        if self.kind in _PROTOCOLS:
            options |= {"rtsp_transport": "tcp", "tls_verify": "1"}
            options |= {"ca_file": file} if (file := ssl.get_default_verify_paths().cafile) else {}
        # Which of them apply is known only once it is open, as an address may redirect.
        warnings.filterwarnings("ignore", "The demuxer did not use these options")
        timeout = None if self.kind == "pipe" else (2 * STALL_SECONDS, STALL_SECONDS)
        try:
            return av.open(
                location, "r", form, PIXEL_LIMIT, container_options=options, timeout=timeout
            )
        except (av.FFmpegError, ValueError) as error:  # its own text would hold the address
            raise MorseError(f"{self.name}: cannot be opened: {reason_of(error)}") from None


def reason_of(error: Exception) -> str:
    if isinstance(error, av.error.ExitError):
        return "it stalled"
    return error.strerror or "" if isinstance(error, av.FFmpegError) else "it is not available here"
