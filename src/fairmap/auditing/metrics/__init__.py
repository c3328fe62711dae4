"""The measurements of an audit. Each module computes one family of metrics, and returns them as plain values."""
