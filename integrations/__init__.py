"""Adapters that let other libraries use a tilepick model."""
