"""The socket: HTTP, routes, and who may do what."""
