"""IEEE C37.118.2 synchrophasor streams: frames, a client and a server."""
