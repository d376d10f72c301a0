"""The one compiled loop, and its layout over devices."""
