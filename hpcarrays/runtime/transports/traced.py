"""A link that records its messages in the trace.

Each pair's messages arrive in order, so both ends know a message by its number.
"""

from __future__ import annotations

from collections import Counter

from hpcarrays.backends.space import Space
from hpcarrays.runtime.transports.link import Channel, Link, Messages
from hpcarrays.tracing import recording
from hpcarrays.tracing.recording import Recorder, span


def traced(link: Link, run: str) -> Link:
    """The link, wrapped so that it records its messages if a trace is being recorded."""
    recorder = recording.active
    return _TracedLink(link, run, recorder) if recorder and link.size > 1 else link


class _TracedLink:
    """Wraps a link, and numbers the messages to and from each peer."""

    def __init__(self, link: Link, run: str, recorder: Recorder) -> None:
        self.name, self.rank, self.size = link.name, link.rank, link.size
        self._link, self._run, self.recorder = link, run, recorder
        self._counts: Counter[tuple[str, int]] = Counter()

    def channel(self, sends: Messages, receives: Messages) -> Channel:
        channel = self._link.channel(sends, receives)
        return _TracedChannel(self, channel, "collective", sends, receives)

    def halo_channel(self, sends: Messages, receives: Messages, space: Space) -> Channel:
        channel = self._link.halo_channel(sends, receives, space)
        return _TracedChannel(self, channel, "halos", sends, receives)

    def check(self) -> None:
        self._link.check()

    def close(self, clean: bool) -> None:
        self._link.close(clean)

    def next_key(self, kind: str, peer: int) -> tuple[str, int, int, int]:
        self._counts[kind, peer] = number = self._counts[kind, peer] + 1
        sender, receiver = (self.rank, peer) if kind == "send" else (peer, self.rank)
        return self._run, sender, receiver, number


class _TracedChannel:
    """Wraps a channel, and records each message and each wait."""

    def __init__(
        self, link: _TracedLink, channel: Channel, name: str, sends: Messages, receives: Messages
    ) -> None:
        self._link, self._channel, self._name = link, channel, name
        self._sends, self._receives = (
            [(peer, f"block {peer}", message.host.size) for peer, message in messages.items()]
            for messages in (sends, receives)
        )

    def start(self) -> None:
        link = self._link
        with span("post", self._name):
            self._expected = [link.next_key("receive", peer) for peer, _, _ in self._receives]
            for peer, title, size in self._sends:
                link.recorder.message("send", self._name, title, link.next_key("send", peer), size)
            self._channel.start()

    def finish(self) -> None:
        with span("wait" if self._name == "halos" else "reduce", self._name):
            self._channel.finish()
            for key, (_, title, size) in zip(self._expected, self._receives, strict=True):
                self._link.recorder.message("receive", self._name, title, key, size)
