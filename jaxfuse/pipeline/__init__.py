"""Read, prepare, fuse, write and score: the stages behind every command, and what they store."""
