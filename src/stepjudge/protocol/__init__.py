"""What crosses the sandbox's wall: messages, and the formats of the journal and the buffers."""
