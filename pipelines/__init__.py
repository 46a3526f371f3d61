"""The command line, and the flows that join stages. Nothing here is public but the commands."""
