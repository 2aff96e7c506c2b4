"""What every reader of tar files demands of their members."""

import tarfile
from typing import Self

MAX_MEMBER_BYTES = 2**30


class StrictHeader(tarfile.TarInfo):
    """A tar header that fails if it is missing or garbled, where tarfile would just stop."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """Read the next header of `archive`. Only the proper end marker counts as its end."""
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from error
