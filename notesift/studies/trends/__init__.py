"""Weekly case rates, tested against a baseline."""
