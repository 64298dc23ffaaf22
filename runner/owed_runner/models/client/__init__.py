"""Buying calls from one endpoint. This code runs inside a replica, and not in the driver.

`RequestScheduler` (`scheduler.py`) takes calls in batches and keeps the endpoint's slots full. For each call, `Client`
(`client.py`) waits for the rate limits of `throttle.py`, sends the request, and retries it if the fault may pass.
`deadlines.py` decides when a request has had its time. A `WireFormat` (`wire_format.py`) says what the bytes are, and
`openai/` is the only one so far. `http.py` carries them. `permit.py` holds requests back while the driver is silent.
"""
