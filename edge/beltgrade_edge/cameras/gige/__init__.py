"""GigE Vision cameras, area and line-scan, through the Aravis library."""
