"""The operating system, files and text. No other code may make a call that only POSIX has."""
