"""What an operator can ask for. The HTTP API and the command line both go through here."""
