"""The applying code of stored types that fitting no longer makes. It is imported only when an old map is read."""
