"""What an audit measures: arrays in, plain results out."""
