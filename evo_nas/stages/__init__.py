"""One function a command, each taking that command's settings. This is also the Python API."""
