"""Planner, tool executor and watchdog, their messages and their rules. Knows no HTTP or SQL."""
