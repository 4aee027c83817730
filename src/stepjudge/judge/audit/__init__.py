"""The audit: whether every token's gradient is in a result's weights."""
