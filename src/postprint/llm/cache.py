"""Complete replies on disk, one file each, so that none is paid for twice."""

import json
from pathlib import Path

from postprint.core.files import PathLike, check_output_folder, write_output
from postprint.llm.messages import Completion, Request


class ReplyCache:
    """The replies of one model. The prompt and the address go into a file's name only, hashed."""

    def __init__(self, folder: PathLike, source: str) -> None:
        self._folder, self._source = check_output_folder(folder), source

    def load(self, request: Request) -> Completion | None:
        """Return the saved reply. A damaged file is only a missing one."""
        try:
            reply = Completion(**{**json.loads(self._path(request).read_bytes()), "cached": True})
        except (OSError, ValueError, TypeError):
            return None
        return reply if isinstance(reply.text, str) and reply.complete else None

    def save(self, request: Request, reply: Completion) -> None:
        """Keep a reply, unless it is a failure of any kind."""
        if reply.complete:
            write_output(self._path(request), json.dumps(vars(reply)))

    def _path(self, request: Request) -> Path:
        digest = request.digest(self._source)
        return self._folder / digest[:2] / f"{digest[2:40]}.json"
