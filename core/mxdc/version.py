"""The one place that has the version; the build reads it from here."""

VERSION = "0.3.0"
