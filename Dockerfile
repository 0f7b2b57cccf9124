# No CUDA base image: torch's wheels bring their own libraries, and `docker run --gpus all` adds the driver.
FROM debian:bookworm-slim

# The tuned loop and torch.compile build kernels at first use, with gcc, g++ and Python's headers.
# tini reaps the worker's processes.
# Debian keeps only the latest version of a package, so a pin would break the build at the next security update.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates g++ python3 python3-dev python3-venv tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 mlhw \
    && install --directory --owner mlhw --group mlhw /data /opt/venv

USER 1000:1000
ENV PATH=/opt/venv/bin:$PATH

# The torch build: PyPI's (CUDA), or one of https://download.pytorch.org/whl/{cpu,cu126,...}.
ARG TORCH_INDEX_URL=https://pypi.org/simple
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir --upgrade "pip>=24" \
    && pip install --no-cache-dir --index-url "$TORCH_INDEX_URL" "torch>=2.9,<3" "torchvision>=0.24"

ARG EXTRAS=logs,postgres,zoo
COPY --chown=1000:1000 . /tmp/mlhw
RUN pip install --no-cache-dir "/tmp/mlhw[$EXTRAS]" && rm -rf /tmp/mlhw

# A container's host name changes at every start, and runs are compared by the name of their machine.
# Without NVIDIA_VISIBLE_DEVICES, `docker run --runtime=nvidia` adds no GPU.
ENV MLHW_HOME=/data \
    MLHW_MACHINE=docker \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_VISIBLE_DEVICES=all \
    PYTHONUNBUFFERED=1
WORKDIR /data
VOLUME /data
EXPOSE 8501

# Rarely, and without site-packages: each check takes processor time from the run being timed.
HEALTHCHECK --interval=60s --timeout=10s --start-period=60s \
    CMD ["python", "-IS", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8501, timeout=5); c.request('GET', '/_stcore/health'); raise SystemExit(c.getresponse().status != 200)"]

ENTRYPOINT ["tini", "--", "mlhw"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8501", "--no-browser"]
