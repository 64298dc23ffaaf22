# The image of a job's head and CPU workers. From the repository's root:
#   docker build -f k8s/Dockerfile -t registry.example.com/owed:0.1 .
FROM python:3.12-slim

# KubeRay's probes call wget, and the code grader runs programs in bubblewrap.
RUN apt-get update && apt-get install -y --no-install-recommends wget bubblewrap && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY owed /src/owed
COPY cluster /src/cluster
COPY runner /src/runner
COPY loaders /src/loaders
RUN pip install --no-cache-dir -c /src/constraints.txt '/src[cluster,lm-eval]' && rm -rf /src

# Where this file is missing, Ray's head asks cloud metadata addresses which cloud it is on.
RUN useradd --uid 1000 --create-home owed && echo '{}' > /home/owed/ray_bootstrap_config.yaml
ENV HOME=/home/owed RAY_USAGE_STATS_ENABLED=0
USER 1000
WORKDIR /home/owed
