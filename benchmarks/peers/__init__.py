"""The programs that ctxstream is compared with. Each runs as a process of its own."""
