"""Put a video's frames on one time line, and notice what the file lacks."""

import av
from av.container import InputContainer

_JITTER = 0.5  # seconds that timestamps may run back without having started again
_LONGEST_HOLD, _LONGEST_BROADCAST_HOLD = 86_400, 600  # seconds; beyond, the clock has jumped
_SLACK = 0.25  # seconds by which a whole file may fall short of its stated length
_FRAMING = 1024  # bytes that Matroska may need between two packets
_UNKNOWN_COUNT = 1 << 30  # in an AVI that was written to a pipe


class Clock:
    """Seconds that never fall, from timestamps that may be missing, start again or jump."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        may_jump = container.format.flags & av.format.Flags.ts_discont.value  # such as MPEG-TS
        self._longest = _LONGEST_BROADCAST_HOLD if may_jump else _LONGEST_HOLD
        self._period = 1 / float(stream.guessed_rate or 25)
        self._first: float | None = None  # the timestamp at which this run of frames began
        self._offset = self._start = self.end = 0.0

    def lose(self, packet: "av.Packet[av.stream.Stream]") -> None:
        """Time starts with the first frame, even if that does not decode."""
        if self._first is None and packet.pts is not None:
            self._first = float(packet.pts * (packet.time_base or 0))
            self._offset = -self._first

    def place(self, frame: av.VideoFrame) -> float:
        start = self.end
        if (stamp := frame.time) is not None:
            step = stamp + self._offset - self._start
            is_new_run = self._first is None or (step < 0 and stamp <= self._first)
            if is_new_run or not -_JITTER <= step <= self._longest:
                self._first, self._offset = stamp, self.end - stamp
            start = max(stamp + self._offset, self._start)
        duration = float((frame.duration or 0) * (frame.time_base or 0))
        self._start, self.end = start, start + (duration or self._period)
        return start


class Coverage:
    """FFmpeg ends a cut file like a whole one, and passes over a hole in Matroska silently."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self._stream, kind = stream, container.format.name.partition(",")[0]
        self._is_matroska, unit = kind == "matroska", float(stream.time_base or 0)
        # These two state one length for all streams, and sound may outlast the picture.
        self._all_streams = kind in ("matroska", "flv")
        self.stated = 0.0  # seconds
        if self._all_streams and stream.duration is None:  # else FFmpeg guessed it from the size
            self.stated = (container.duration or 0) / av.time_base
        elif kind == "mov":
            self.stated = (stream.duration or 0) * unit
        elif kind == "avi" and stream.frames < _UNKNOWN_COUNT:
            self.stated = stream.frames * unit
        self.reached = self._latest = 0.0
        self.hole_until: float | None = None  # a timestamp
        self.ends_inside_packet = False
        self._count = self._position = 0

    def add(self, packet: "av.Packet[av.stream.Stream]") -> None:
        if not packet.size:
            return
        is_video, unit = packet.stream is self._stream, float(packet.time_base or 0)
        self._count += is_video
        self.ends_inside_packet = packet.is_corrupt
        stamps = [stamp for stamp in (packet.pts, packet.dts) if stamp is not None]
        if not stamps or not (is_video or self._all_streams):
            return
        start, position = max(stamps) * unit, packet.pos or 0
        skipped = self._is_matroska and self._position and position > self._position + _FRAMING
        if skipped and start > self.reached + _SLACK:
            self.hole_until = start
        duration = (packet.duration or 0) * unit or max(start - self._latest, 0)
        self._latest, self._position = start, position + packet.size
        self.reached = max(self.reached, start + duration)

    @property
    def falls_short(self) -> bool:
        return self.reached + _SLACK < self.stated and not 0 < self._stream.frames <= self._count
