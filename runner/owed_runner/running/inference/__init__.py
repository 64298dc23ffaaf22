"""One model's replicas, and the calls that are queued for them.

A `ReplicaPool` (`pool.py`) puts calls in its `CallQueue` (`call_queue.py`), and starts as many replicas as they can
use. Each replica has a `ReplicaLoop` (`replica_loop.py`) in the driver, which pulls calls from the queue to keep it
full. When a replica is lost, the pool gives its calls back to the queue and starts another. One that fails before its
first answer doesn't stop the others (`early_failures.py`). `replies_in_flight.py` keeps the tokens of replies as they
arrive, so that a call which is sent again, by this attempt or a later one, continues from them.
"""
