"""Where and how work runs: devices, worker processes, progress."""
