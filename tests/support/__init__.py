"""What many tests share: captures, made-up logs, and running the command."""
