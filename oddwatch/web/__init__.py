"""The listener: the API, the dashboard and pushed rows."""
