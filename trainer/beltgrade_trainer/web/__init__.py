"""The dashboard: a JSON API, and the web app that is served from it."""
