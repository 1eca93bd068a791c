# From the repository's root: docker build -f docker/Dockerfile -t streamdbn .
FROM python:3.12-slim AS build
COPY pyproject.toml README.md /source/
COPY streamdbn /source/streamdbn
COPY config /source/config
RUN python -m venv /opt/streamdbn && /opt/streamdbn/bin/pip install --no-cache-dir '/source[avro]'

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home streamdbn
COPY --from=build /opt/streamdbn /opt/streamdbn
COPY config /etc/streamdbn
COPY docker/worker.yaml /etc/streamdbn/
ENV PATH=/opt/streamdbn/bin:$PATH NUMBA_CACHE_DIR=/home/streamdbn/numba
USER 10001
WORKDIR /home/streamdbn
# Fills the cache of machine code. On another kind of CPU the worker compiles again when it starts.
RUN streamdbn demo --entities 1 --slices 1
EXPOSE 8066
HEALTHCHECK --start-period=2m CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8066/live')"]
ENTRYPOINT ["streamdbn"]
CMD ["run", "/etc/streamdbn/worker.yaml"]
