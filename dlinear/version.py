"""The release, apart from the package so that any module can import it."""

__version__ = "0.3.0"
