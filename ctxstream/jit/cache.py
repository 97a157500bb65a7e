"""The on-disk cache of compiled entry points."""

import contextlib
import hashlib
import os
from pathlib import Path

from numba import config
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.misc.appdirs import AppDirs

_COMPILED_PACKAGES = ("drift", "experts", "jit", "models", "preprocessing")


def compute_source_digest(*packages: Path) -> str:
    """Return a digest of the Python source files in `packages`."""
    paths = sorted(path for package in packages for path in package.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:16]


class _PackageLocator:
    """Locates cache files under a digest of all compiled packages.

    Numba's own locators miss an edit to a callee's file, and reject a read-only directory.
    """

    digest = compute_source_digest(
        *(Path(__file__).parents[1] / name for name in _COMPILED_PACKAGES)
    )

    @classmethod
    def from_function(cls, function: object, file: str) -> _PackageLocator:
        return cls()

    def get_cache_path(self) -> str:
        root = os.environ.get("NUMBA_CACHE_DIR") or AppDirs("ctxstream", False).user_cache_dir
        return str(Path(root, self.digest))

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return self.digest

    def get_disambiguator(self) -> str:
        return "checked" if config.BOUNDSCHECK else "kernel"


class _PackageCacheImpl(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_PackageLocator,)


class PackageCache(FunctionCache):  # type: ignore[misc]
    """A numba function cache that any edit to a compiled package invalidates."""

    _impl_class = _PackageCacheImpl

    def load_overload(self, signature: object, target_context: object) -> object:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # unpickling a truncated or corrupt file can raise almost anything
            with contextlib.suppress(OSError):
                self.flush()  # empties the index, so the recompiled code can be saved
            return None

    def save_overload(self, signature: object, compiled: object) -> None:
        # On a full or read-only disk, where a corrupt index also stays, the next start recompiles.
        with contextlib.suppress(Exception):
            super().save_overload(signature, compiled)
