"""The verifier and the race that every kernel goes through, whoever launches it."""
