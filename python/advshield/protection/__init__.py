"""The engine that shields a stream, and the methods that it runs."""
