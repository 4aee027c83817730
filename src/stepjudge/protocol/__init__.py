"""What crosses the sandbox's wall: messages, the journal, buffers, and the memory they lie in."""
