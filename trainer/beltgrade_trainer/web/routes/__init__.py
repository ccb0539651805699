"""The API, one module to a topic. A route names the least role that may call it."""
