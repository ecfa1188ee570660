"""Supervised OS processes.

    host ── keeper ─┬─ warden ── worker or command ── whatever that starts
                    └─ warden ── ...

`keeper`, `process` and `workers` run in the host. `keeper_main`, `warden` and `launching`
run outside it, and import no user code.
"""
