"""The release, apart so that a module can name it without importing the whole package."""

__version__ = "0.2.0"
