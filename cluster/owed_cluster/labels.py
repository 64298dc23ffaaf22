"""The labels of Ray nodes by which actors are placed.

This module does not import Ray, so that `owed submit` can put a label in a manifest without loading it.
"""

ELASTIC_WORKER = "owed-elastic"
"""Set to "true" on the GPU workers of an elastic job, which go back to their queue once they hold no actor.

"false" says that a GPU node stays up anyway, so that its cores may be used for grading.
"""
NOT_ELASTIC = {ELASTIC_WORKER: "!true"}
"""Selects every other node. Actors that need no GPU use it, so that they never keep an elastic worker from leaving."""
GPU_TYPE = "ray.io/accelerator-type"
"""What a model's `gpu_type` must equal. Ray sets it where it knows a node's GPUs, and a job sets it on its workers."""
RESERVED_WORKER = "owed-reserved"
"""Set to "true" on the workers that a job asked for on behalf of models with a `gpu_type`."""
NODE_ID = "ray.io/node-id"
"""Ray sets this on every node."""
NODE_GROUP = "ray.io/node-group"
"""Ray sets this on the nodes that KubeRay or Ray's cluster launcher starts."""
