"""An inference engine as a subprocess of its replica's actor.

process.py starts it, waits until it is ready, collects its log and stops it. ports.py picks its loopback port, and
checks that the listener there is really this engine. While it serves, watchdog.py tells a hang from a slow step.
"""
