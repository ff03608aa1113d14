"""The feature files of I-EDL's authors, Deng et al. (ICML 2023)."""

from collections.abc import Iterator
from pathlib import Path

from fewshot_uq.data.archives import unpack
from fewshot_uq.data.feature_origin import FeatureOrigin
from fewshot_uq.runtime.files import file_digest

BACKBONE = "WRN-28-10 (S2M2)"
ID_FILE, OOD_FILE = "mini2mini_novel.pkl", "mini2CUB_novel.pkl"
FILE_OF_MD5 = {
    "ba9cadb7e03f7e5bf59f5cb91343fd97": ID_FILE,
    "5d8709c24da572660a5da66f5b199c83": OOD_FILE,
}
WHERE_FROM = "It is in features.tar, which github.com/danruod/IEDL links to."


def published_copies(name: str, root: Path | None) -> Iterator[Path]:
    """Where one of their files lies in features.tar, which may be `root`, in it, or unpacked."""
    if root is None or name not in FILE_OF_MD5.values():
        return
    patterns = [f"{'*/' * depth}WideResNet28_10_S2M2_R/{name}" for depth in range(3)]
    yield from (path for pattern in patterns for path in root.glob(pattern))
    for archive in filter(Path.is_file, [root, root / "features.tar"]):
        yield from published_copies(name, unpack(archive))


def with_published_origin(origin: FeatureOrigin, path: Path) -> FeatureOrigin:
    """With what is known of a file if it is one of the authors', under any name."""
    name = FILE_OF_MD5.get(file_digest(path, "md5"))
    known = {"published_file": name, "backbone": BACKBONE, "saw_test_classes": "no"}
    return origin.model_copy(update=known) if name else origin
