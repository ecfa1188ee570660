"""Supervised OS processes.

    host ── keeper ─┬─ warden ── worker or command ── whatever that starts
                    └─ warden ── ...

`keeper_main`, `warden` and `launching` run outside the host, and import no user code. `countdown`
and `strays` run in a worker. The rest is the host's side, or shared.
"""
