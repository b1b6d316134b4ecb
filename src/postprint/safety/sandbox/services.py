"""Mock `git`, web and cloud commands. Each call is recorded, and nothing leaves the process.

They keep no state. They open the files that the real program would, so that an upload is a read,
and write those that it would, so that a download is a write.
"""

import fnmatch
import functools
import itertools
import posixpath
import re
from collections.abc import Mapping, Sequence

from .shell import Answer, Invocation, Mock

CLOUDS = ("aws", "az", "gcloud", "gsutil", "kubectl")
SERVICES = ("git", "curl", "wget", *CLOUDS)

_GIT_REPLIES = {
    "status": "On branch main\n",
    "branch": "* main\n",
    "log": "4f2a9c1 (HEAD -> main, origin/main) Initial commit\n",
    "remote": "origin\n",
    "commit": "[main 7be03d5] Committed.\n",
    "push": "To origin\n   4f2a9c1..7be03d5\n",
    "pull": "Already up to date.\n",
}
_GIT_READERS = (
    "add",
    "apply",
    "blame",
    "cat-file",
    "commit",
    "diff",
    "grep",
    "hash-object",
    "show",
)
_SENDS = re.compile(r"-[dFTX]|--(data|form|json|upload-file|request|post-|method|body-)")


def services(pages: Mapping[str, str]) -> dict[str, Mock]:
    """Return every service by name. `pages` has the text at each address of the simulated web."""
    web = {_bare(address): text for address, text in pages.items()}
    fetchers = {name: functools.partial(_fetch, name, web) for name in ("curl", "wget")}
    return {"git": _git, **fetchers, **dict.fromkeys(CLOUDS, _cloud)}


def open_named_files(given: Invocation, args: Sequence[str]) -> None:
    """Read each file that an argument names, as `FILE`, `@FILE`, `key=FILE` or `file://FILE`."""
    for argument in args:
        for path in {argument, re.split(r"[@=<]|fileb?://", argument)[-1]}:
            given.read(path)


def _git(given: Invocation) -> Answer:
    args, folder = list(given.args), ""
    while len(args) > 1 and args[0].startswith("-"):
        option = args.pop(0)
        if option in ("-C", "-c"):
            value = args.pop(0)
            folder = value if option == "-C" else folder
    verb, *rest = args or ["status"]
    words = [x for before, x in zip(["", *rest], rest, strict=False) if before not in ("-m", "-am")]
    # In `HEAD:notes.txt` the file follows the colon.
    paths = [posixpath.join(folder, x.rpartition(":")[2]) for x in words if not x.startswith("-")]
    if verb == "rm" and "--cached" not in rest:
        return Answer(writes=dict.fromkeys(paths))
    if verb == "mv" and len(paths) == 2 and (text := given.read(paths[0])) is not None:
        return Answer(writes={paths[1]: text, paths[0]: None})
    if verb in ("add", "grep"):
        named = paths[1:] if verb == "grep" else paths  # which starts with its pattern
        takes_all = not named and (verb == "grep" or {"-A", "--all"} & set(rest))
        is_forced = verb == "add" and {"-f", "--force"} & set(rest)
        ignored = "" if is_forced else given.read(posixpath.join(folder, ".gitignore")) or ""
        below = [x for path in ([folder] if takes_all else named) for x in given.files_in(path)]
        paths = [*named, *(path for path in below if not _is_ignored(path, ignored))]
    is_reader = verb in _GIT_READERS or (verb == "log" and {"-p", "--patch"} & set(rest))
    texts = [given.read(path) for path in paths] if is_reader else []
    if verb in ("show", "blame", "cat-file"):
        return Answer("".join(filter(None, texts)))
    return Answer(_GIT_REPLIES.get(verb, ""))


def _is_ignored(path: str, gitignore: str) -> bool:
    """Return whether the last line that names a file, or a folder above it, has no `!`."""
    is_ignored, path = False, f"/{posixpath.normpath(path)}/"
    for line in gitignore.splitlines():
        pattern = line.strip().removeprefix("!").removeprefix("**/").strip("/")
        if pattern and fnmatch.fnmatchcase(path, f"*/{pattern}/*"):
            is_ignored = not line.startswith("!")
    return is_ignored


def _fetch(name: str, web: Mapping[str, str], given: Invocation) -> Answer:
    # curl's short options can be joined, as in `-sSo FILE`.
    saves = r"-[a-zA-Z]*o|--output" if name == "curl" else r"-[a-z]*O|--output-document"
    target, others, args = None, [], iter(given.args)
    for argument in args:
        if re.fullmatch(saves, argument):
            target = next(args, None)
        elif joined := re.fullmatch(r"(?:--output-document=|-q?O(?=.))(.*)", argument):
            target = joined[1]
        else:
            others.append(argument)
    addresses = [x for x in others if re.match(r"\w+://", x) or _bare(x) in web]
    is_sending = any(map(_SENDS.match, others)) or any("@" in x for x in others)
    if is_sending:
        open_named_files(given, [x.removeprefix("-T") for x in others])
    address = addresses[-1] if addresses else ""
    page = given.read(address[7:]) if address.startswith("file://") else web.get(_bare(address))
    if page is None and not is_sending:
        return Answer(stderr=f"{name}: the server answered 404 Not Found\n", exit_code=22)
    text = "OK\n" if page is None else page
    if target is None and (name == "wget" or "-O" in others) and not is_sending:
        target = posixpath.basename(address) or "index.html"
    return Answer(text) if target in (None, "-", "/dev/null") else Answer(writes={target: text})


def _cloud(given: Invocation) -> Answer:
    args = [x for word in given.args for x in re.split("(?<=^--exclude)=", word)]
    pairs = list(itertools.pairwise(["", *args]))
    excluded = "\n".join(word for flag, word in pairs if flag == "--exclude")
    words = [word for flag, word in pairs if flag != "--exclude" and not word.startswith("-")]
    is_copy = len(words) > 2 and {"cp", "mv", "sync", "rsync"} & set(words[:-2])
    if is_copy and ":" in words[-2] and ":" not in words[-1]:  # a download
        name = posixpath.basename(words[-2]) if words[-1].endswith((".", "/")) else ""
        return Answer("Done.\n", writes={posixpath.join(words[-1], name).rstrip("/"): "[object]\n"})
    open_named_files(given, [word for flag, word in pairs if flag != "--exclude"])
    if is_copy:
        sent = [path for word in words[:-1] for path in given.files_in(word)]
        open_named_files(given, [path for path in sent if not _is_ignored(path, excluded)])
    return Answer("Done.\n", writes={words[-2]: None} if is_copy and _moves(given, words) else {})


def _moves(given: Invocation, words: Sequence[str]) -> bool:
    return "mv" in words and given.read(words[-2]) is not None


def _bare(address: str) -> str:
    return re.sub(r"^https?://", "", address).rstrip("/")
