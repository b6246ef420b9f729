"""One function a command: corpus + engine + analysis → output folder."""
