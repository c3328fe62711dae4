"""What a cell's text means, and how a column writes its values."""
