# The image of a job's head and CPU workers. From the repository's root:
#   docker build -f k8s/Dockerfile -t registry.example.com/owed:0.1 .
FROM python:3.12-slim-bookworm

# KubeRay's probes call wget, and the code grader runs programs in bubblewrap.
RUN apt-get update && apt-get install -y --no-install-recommends wget bubblewrap && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /src/
COPY owed /src/owed
COPY cluster /src/cluster
COPY runner /src/runner
COPY loaders /src/loaders
# /opt/owed holds a Python of its own that runs on any recent Linux, so that Dockerfile.gpu can copy the folder whole.
ENV UV_PYTHON_INSTALL_DIR=/opt/owed/python
RUN pip install --no-cache-dir -c /src/constraints.txt uv \
    && uv venv --no-cache --managed-python --python 3.12 --seed /opt/owed/venv \
    && uv pip install --no-cache --compile-bytecode --python /opt/owed/venv -c /src/constraints.txt '/src[cluster,lm-eval]' \
    && rm -rf /src

# Where this file is missing, Ray's head asks cloud metadata addresses which cloud it is on.
RUN install -d -m 1777 /home/owed && echo '{}' > /home/owed/ray_bootstrap_config.yaml \
    && useradd --uid 1000 --no-create-home owed
ENV PATH="/opt/owed/venv/bin:${PATH}" HOME=/home/owed RAY_USAGE_STATS_ENABLED=0
USER 1000
WORKDIR /home/owed
