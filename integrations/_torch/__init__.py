"""What `tilepick.integrations.torch` is made of."""
