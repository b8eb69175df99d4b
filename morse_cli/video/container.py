"""Opening a media file as a local file and nothing else."""

from pathlib import Path

import av
from av.container import InputContainer

from morse_cli.errors import MorseError
from morse_cli.frames import MAX_PIXELS

# Playlists and scripts, which could open other files or URLs, are not among these.
FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,gif,apng,mxf,dv,nut,ivf,obu,"
    "h264,hevc,m4v,mjpeg,jpeg_pipe,yuv4mpegpipe,rm,dhav,wtv"
)
PIXEL_LIMIT = {"max_pixels": str(MAX_PIXELS)}


def open_input(path: Path) -> InputContainer:
    if not path.is_file():
        raise MorseError(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    if not path.stat().st_size:
        raise MorseError(f"{path}: the file is empty")
    try:
        return av.open(
            f"file:{path.absolute()}",
            options=PIXEL_LIMIT,
            container_options={"protocol_whitelist": "file", "format_whitelist": FORMATS},
        )
    except PermissionError as error:
        raise MorseError(f"{path}: permission denied") from error
    except av.FFmpegError as error:
        raise MorseError(f"{path}: not a video, or cut off before its index") from error


def moving_pictures(container: InputContainer) -> list[av.VideoStream]:
    cover_art = av.stream.Disposition.attached_pic
    return [stream for stream in container.streams.video if not stream.disposition & cover_art]


def video_stream(container: InputContainer, path: Path) -> av.VideoStream:
    streams = moving_pictures(container)
    if not streams:
        raise MorseError(f"{path}: has no video stream")
    best = container.streams.best("video")
    stream = next((s for s in streams if best and s.index == best.index), streams[0])
    if stream.codec_context is None:
        raise MorseError(f"{path}: its video codec is not supported")
    return stream
