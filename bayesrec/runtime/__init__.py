"""Compiling, threads, random streams and limits: what the numerics run on."""
