"""The child process of the plug-in. It answers requests on standard input until that closes."""

import os
import sys
import warnings
from contextlib import suppress
from typing import IO, Any

from gnocli.errors import GnoWarning, InputError
from gnocli.paraview.protocol import Message, read_message, write_message
from gnocli.paraview.session import Session

_GROUP_ADVICE = (
    "\nParaView's readers omit most groups; enable the patches or sets in the reader, or give the design as "
    "Geometry File"
)


def serve_standard_streams() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's output must not reach the pipe
    serve_requests(sys.stdin.buffer, replies)


def serve_requests(requests: IO[bytes], replies: IO[bytes]) -> None:
    """An exception other than an InputError ends the process, and the plug-in shows its last output."""
    sessions: dict[str, Session] = {}
    with suppress(EOFError):
        while True:
            request, inputs = read_message(requests)
            sessions = {key: sessions.get(key) or Session() for key in request["open_sessions"]}
            with warnings.catch_warnings(record=True, action="always", category=GnoWarning) as records:
                reply, data_objects = _answer_request(sessions[request["session"]], request, inputs)
            messages = [str(record.message) for record in records if record.category is GnoWarning]
            write_message(replies, reply | {"warnings": messages}, data_objects)


def _answer_request(session: Session, request: dict[str, Any], inputs: list[Any]) -> Message:
    try:
        if inputs:
            session.set_input(*inputs)
        return (
            session.describe_model(request)
            if request["action"] == "describe"
            else session.predict_step(request)
        )
    except (InputError, OSError) as error:
        may_lack_groups = not request.get("geometry") and "group" in str(error)
        return {"error": str(error) + _GROUP_ADVICE * may_lack_groups}, []
