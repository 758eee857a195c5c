FROM python:3.14-slim

RUN useradd --uid 10001 --no-create-home estimand && install -d -o estimand /data

WORKDIR /source
COPY requirements/run.txt requirements/
RUN pip install --no-cache-dir --requirement requirements/run.txt
COPY pyproject.toml README.md LICENSE ./
COPY estimators estimators
COPY service service
RUN pip install --no-cache-dir --no-deps .

USER 10001
WORKDIR /data
VOLUME /data
# Compiled code depends on the processor, so it is made at the first start and kept in the volume.
ENV ESTIMAND_HOST=0.0.0.0 ESTIMAND_STORE=/data/estimand.db ESTIMAND_CACHE=/data/cache
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=10m \
    CMD ["python", "-c", "import http.client as h, os, sys; c = h.HTTPConnection('127.0.0.1', int(os.environ.get('ESTIMAND_PORT') or 8000)); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
CMD ["estimand", "serve"]
