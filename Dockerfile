FROM python:3.13.11-slim-trixie AS build
COPY . /src
RUN python -m venv --without-pip /opt/jobledger \
    && python -m pip --python /opt/jobledger/bin/python install --quiet --no-cache-dir \
        --constraint /src/constraints.txt /src

FROM python:3.13.11-slim-trixie AS base
COPY --from=build /opt/jobledger /opt/jobledger
COPY deploy/image/jobledger-ready /usr/local/bin/jobledger-ready
RUN chmod 755 /usr/local/bin/jobledger-ready \
    && useradd --uid 10001 --home-dir /var/lib/jobledger --shell /usr/sbin/nologin jobledger \
    && install -d -m 700 -o jobledger -g jobledger /var/lib/jobledger
ENV PATH=/opt/jobledger/bin:/usr/local/bin:/usr/sbin:/usr/bin JOBLEDGER_STATE_DIR=/var/lib/jobledger
ENTRYPOINT ["jobledger"]

# For Compose's demo profile: the same, with Debian's HTCondor.
FROM base AS demo
RUN apt-get update -q \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends condor procps python3 \
    && rm -rf /var/lib/apt/lists/*
COPY deploy/demo /opt/demo
RUN sh /opt/demo/prepare

FROM base AS jobledger
USER 10001:10001
WORKDIR /var/lib/jobledger
CMD ["--help"]
