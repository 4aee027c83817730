# The evaluation image. `stepjudge build` assembles the context and supplies the arguments.
# BASE is Debian or Ubuntu with Python 3.11 or later, and to compile flash-attn it has nvcc.
ARG BASE

FROM ${BASE} AS system
# torch.compile and Triton need a compiler at run time, and tc shapes the link.
RUN packages="python3 python3-dev python3-venv g++ iproute2 ca-certificates"; \
    dpkg -s $packages >/dev/null 2>&1 || { \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $packages \
        && rm -rf /var/lib/apt/lists/*; }

# A stage of its own, so that wheels and build files stay out of the image.
FROM system AS packages
ARG DEVICE
COPY requirements.txt /
COPY wheels /wheels
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_FIND_LINKS=/wheels
RUN set -e; \
    python3 -m venv /opt/venv; \
    if [ -n "$(ls /wheels)" ]; then \
        export PIP_NO_INDEX=1; \
    elif [ "$DEVICE" = cpu ]; then \
        pip install --no-deps --index-url https://download.pytorch.org/whl/cpu \
            -c /requirements.txt torch; \
    fi; \
    pip install -r /requirements.txt; \
    if [ "$DEVICE" = cuda ]; then \
        python -c "import sys, torch; torch.version.cuda or sys.exit('This torch has no CUDA.')"; \
    fi
# Left to itself it compiles for four architectures. This release doesn't compile on torch 2.14.
ARG FLASH_ATTN_CUDA_ARCHS
RUN set -e; \
    if [ -z "$FLASH_ATTN_CUDA_ARCHS" ]; then \
        exit 0; \
    elif [ -n "$(ls /wheels)" ]; then \
        export PIP_NO_INDEX=1; \
    else \
        command -v nvcc || { echo "flash-attn needs a base image that has nvcc."; exit 1; }; \
        pip install ninja packaging psutil setuptools wheel; \
    fi; \
    MAX_JOBS=4 pip install --no-build-isolation -c /requirements.txt flash-attn==2.8.3

FROM system
COPY --from=packages /opt/venv /opt/venv
COPY stepjudge /opt/stepjudge/stepjudge
ENV PATH=/opt/venv/bin:$PATH PYTHONPATH=/opt/stepjudge
# Torch's wheels carry the CUDA runtime. This has NVIDIA's toolkit mount the rest, libcuda and NVML,
# and list them in the linker's cache, where Triton looks.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN python -m compileall -q /opt/stepjudge && python -c "import stepjudge.ranks.launcher"
USER 65534:65534
ENTRYPOINT []
