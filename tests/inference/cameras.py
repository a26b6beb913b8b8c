"""Network cameras on loopback. Each shows one colour for each time that it is connected to."""

import io
import re
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress

import av
from PIL import Image

from tests.support import COLOURS

RATE = 100


def encoded(colour, frames, kind):
    with av.open(content := io.BytesIO(), "w", kind) as container:
        stream = container.add_stream("libx264", rate=RATE, options={"bf": "0", "g": "10"})
        stream.width, stream.height = 64, 48
        for _ in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48), COLOURS[colour]))))
        container.mux(stream.encode())
    return content.getvalue()


class Handler(socketserver.StreamRequestHandler):
    def read_request(self):
        return b"".join(self.lines()).decode()

    def lines(self):
        while (line := self.rfile.readline()).strip():
            yield line

    def handle(self):
        with suppress(OSError, StopIteration):
            self.send(*next(self.server.scenes))


class Mjpeg(Handler):
    def send(self, colour, frames):
        self.read_request()
        Image.new("RGB", (64, 48), COLOURS[colour]).save(jpeg := io.BytesIO(), "JPEG")
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
        for _ in range(frames):
            header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
            self.wfile.write(header.encode() + jpeg.getvalue() + b"\r\n")
            time.sleep(self.server.pause)


class Recording(Handler):
    def send(self, colour, frames):
        self.read_request()
        content = encoded(colour, frames, "matroska")
        self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content)


class Rtsp(Handler):
    """Sends an MPEG transport stream as RTP within the connection."""

    def send(self, colour, frames):
        description = "v=0\r\ns=camera\r\nm=video 0 RTP/AVP 33\r\na=control:video\r\n"
        more = {
            "DESCRIBE": f"Content-Type: application/sdp\r\nContent-Length: {len(description)}\r\n\r\n{description}",
            "SETUP": "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\nSession: 1\r\n\r\n",
        }
        method = ""
        while method != "PLAY" and (request := self.read_request()):
            method, number = request.split()[0], re.search(r"CSeq: (\d+)", request)[1]
            self.wfile.write((f"RTSP/1.0 200 OK\r\nCSeq: {number}\r\n" + more.get(method, "\r\n")).encode())
        content = encoded(colour, frames, "mpegts")
        for number, start in enumerate(range(0, len(content), 188)):
            packet = struct.pack(">BBHII", 0x80, 33, number, 900 * number, 1) + content[start : start + 188]
            self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
            time.sleep(self.server.pause)


@contextmanager
def camera(kind, *scenes, pause=1 / RATE):
    """Each scene is a colour and a number of frames. Gives the host with its port."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), kind) as server:
        server.scenes, server.pause, server.daemon_threads = iter(scenes), pause, True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield "{}:{}".format(*server.server_address)
        finally:
            server.shutdown()
