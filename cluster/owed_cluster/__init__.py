"""All that knows Ray: the executor, its actors and the engine process."""
