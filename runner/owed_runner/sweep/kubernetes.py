"""The `[kubernetes]` table of a sweep."""

from owed_runner.sweep.section import Count, Section, Text


class KubernetesSection(Section):
    namespace: Text | None = None
    queue: Text | None = None
    image: Text | None = None
    secrets: list[Text] = []
    max_gpus: Count | None = None
