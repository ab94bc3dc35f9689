# Any image with Python 3.11 to 3.13 and its venv module will do.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /src
COPY requirements.txt .
RUN python3 -m venv /opt/toolmend && /opt/toolmend/bin/pip install --no-cache-dir --requirement requirements.txt
COPY pyproject.toml requirements-dev.txt README.md LICENSE ./
COPY proxy proxy
ARG EXTRAS=""
RUN /opt/toolmend/bin/pip install --no-cache-dir --constraint requirements-dev.txt ".${EXTRAS}" \
    && /opt/toolmend/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/toolmend /opt/toolmend
# Only the SQLite store is written at run time, so the root file system can be read-only.
RUN install -d -o 65532 -g 65532 -m 0700 /var/lib/toolmend
VOLUME /var/lib/toolmend
ENV XDG_STATE_HOME=/var/lib SQLITE_TMPDIR=/var/lib/toolmend
ENV PATH=/opt/toolmend/bin:$PATH PYTHONDONTWRITEBYTECODE=1 TOOLMEND_HOST=0.0.0.0
USER 65532:65532
EXPOSE 8080 9090
HEALTHCHECK --interval=15s --timeout=3s --start-period=5s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ.get('TOOLMEND_OPS_PORT', 9090))); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["toolmend"]
CMD ["serve"]
