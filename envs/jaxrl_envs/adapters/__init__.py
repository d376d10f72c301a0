"""Other libraries' environments behind our interface. Each library is an extra."""
