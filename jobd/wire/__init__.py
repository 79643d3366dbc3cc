"""What crosses the socket. Only `spec` and `views` need more than the standard library."""
