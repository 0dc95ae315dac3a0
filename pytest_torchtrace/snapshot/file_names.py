"""From a test's id to the name of its file: readable, its own, and valid on Linux, macOS and Windows.

A name depends on nothing but the id, so it is the same however tests are selected. An id that a file name cannot
spell exactly (capitals count, since file systems ignore case) gets a digest of the exact id after its readable part.
"""

from __future__ import annotations

import hashlib
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from pytest_torchtrace.snapshot.environment import PATTERN, Environment

# In bytes. With the environment they stay under the 255 of one name, and usually under Windows's 260 for a path.
_MAX_TEST = 90
_MAX_ARTIFACT = 60
_MAX_FOLDER = 200

_DIGEST_LENGTH = 10
_DIGEST = rf"[0-9a-f]{{{_DIGEST_LENGTH}}}"
_PLAIN_TEST = r"[a-z0-9_]+(?:\[[a-z0-9_.,=+-]*\])?"
_PLAIN_ARTIFACT = r"[a-z0-9_][a-z0-9_.-]*"
_FILE = re.compile(
    rf"(?P<test>[^~]*~{_DIGEST}|{_PLAIN_TEST})(?:\.(?P<artifact>[^~]+?))?\.(?P<environment>{PATTERN})\.yaml"
)
_WINDOWS_DEVICE = re.compile(r"(?:con|prn|aux|nul|(?:com|lpt)[0-9¹²³]|conin\$|conout\$) *(?:\.|$)", re.IGNORECASE)
_BAD_FOLDER = re.compile(r'[<>:"\\|?*\x00-\x1f\ud800-\udfff]|[. ]$|^$')


class FileName(NamedTuple):
    test: str
    artifact: str
    environment: Environment


def split_id(nodeid: str) -> tuple[str, str]:
    """The test file's path and the rest of the id."""
    path, _, test = nodeid.partition("::")
    if test.rfind("@") > test.rfind("]"):  # `--dist loadgroup` appends the group.
        test = test[: test.index("@", test.rfind("]") + 1)]
    return path, test


@lru_cache(maxsize=1024)
def folder_of(path: str) -> str:
    """The folder for the snapshots of one test file, with `/` between its parts."""
    return "/".join(_folder_part(part) for part in path.removesuffix(".py").split("/"))


def is_literal(folder: str) -> bool:
    """Whether the folder's name is exactly its test file's path, without `.py`."""
    return re.search(rf"~{_DIGEST}(?:/|$)", folder) is None


def name_of_test(test: str) -> str:
    if len(test) <= _MAX_TEST and re.fullmatch(_PLAIN_TEST, test) and not _WINDOWS_DEVICE.match(test):
        return test
    names, bracket, parameters = test.partition("[")
    return f"{_readable(names.replace('::', '.') + bracket + parameters, _MAX_TEST)}~{_digest(test)}"


def name_of_artifact(artifact: str) -> str:
    if not artifact or (len(artifact) <= _MAX_ARTIFACT and re.fullmatch(_PLAIN_ARTIFACT, artifact)):
        return artifact
    return f"{_readable(artifact, _MAX_ARTIFACT)}+{_digest(artifact)}"


def file_name(test: str, artifact: str, environment: Environment) -> str:
    return ".".join(filter(None, (name_of_test(test), name_of_artifact(artifact), str(environment), "yaml")))


def parse_file_name(name: str) -> FileName | None:
    """The parts of one of our file names, as they are spelt in it. None for anybody else's file."""
    match = _FILE.fullmatch(unicodedata.normalize("NFC", name))  # Some macOS file systems list names decomposed.
    if match is None:
        return None
    return FileName(match["test"], match["artifact"] or "", Environment.parse(match["environment"]))


def _folder_part(part: str) -> str:
    if _BAD_FOLDER.search(part) or _WINDOWS_DEVICE.match(part) or len(part.encode()) > _MAX_FOLDER:
        return f"{_readable(part, _MAX_TEST)}~{_digest(part)}"
    return part


def _readable(text: str, limit: int) -> str:
    text = re.sub(r"[^\w\[\].,=+-]+|\.{2,}", "_", unicodedata.normalize("NFC", text))
    text = text.encode()[:limit].decode(errors="ignore")
    # A leading dot hides the file, and a leading dash makes it an option to every command.
    return f"_{text}" if not text or text[0] in ".-" or _WINDOWS_DEVICE.match(text) else text


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_DIGEST_LENGTH]
