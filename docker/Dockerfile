# One image for the scheduler, the workers and JupyterLab, so that all run the same dlinear.
# Build it from the top of the repository: docker build --file docker/Dockerfile .
FROM python:3.11-slim

COPY pyproject.toml README.md /opt/dlinear/
COPY dlinear /opt/dlinear/dlinear
RUN pip install --no-cache-dir "/opt/dlinear[notebooks,s3,delta,iceberg]" \
    && useradd --create-home --uid 1000 dlinear \
    && install --directory --owner dlinear --group dlinear /data

# A new volume on /data starts with these files and their owner.
COPY --chown=dlinear:dlinear notebooks /data/notebooks

USER 1000
# Kernels are kept for each user. Without this, every new container would compile them again.
RUN python -m dlinear.stats.precompile
WORKDIR /data
CMD ["dlinear", "--help"]
