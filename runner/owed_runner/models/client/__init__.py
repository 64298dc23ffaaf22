"""Buying calls from one endpoint. This code runs inside a replica, and not in the driver.

`RequestScheduler` (`scheduler.py`) takes calls in batches and keeps the endpoint's slots full. For each call, `Client`
(`client.py`) waits for the rate limits of `throttle.py` and the driver's `permit.py`, and retries a transient fault.
`deadlines.py` decides when a request has timed out. `Sender` (`sender.py`) makes one request: a `WireFormat`
(`wire_format.py`), of which `openai/` is the only one so far, says what the bytes are, and `http.py` carries them.
Log-likelihoods take several requests to an engine's own routes, which `likelihood/` makes through `routes.py`.
`tokens/` gets the token ids of a generated reply, and continues a reply from them. `dialects.py` lists each engine's
classes for those two packages.
"""
