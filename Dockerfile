ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /src
COPY . .
# With a folder of wheels named `wheels` in the context, the build needs no network.
RUN if [ -d wheels ]; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/src/wheels; fi \
 && python3 -m venv --without-pip /opt/opwatch \
 && python3 -m pip --python /opt/opwatch/bin/python3 install --no-cache-dir --constraint requirements.lock .

FROM ${BASE}
COPY --from=build /opt/opwatch /opt/opwatch
ENV PATH=/opt/opwatch/bin:$PATH OPWATCH_LISTEN=:9810 XDG_STATE_HOME=/var/lib
# Slim images ship the standard library uncompiled, and a read-only root could never cache it.
RUN python3 -c "import sidecar.cli, sidecar.daemon.loop, sidecar.web.page, sidecar.formats.xplane.reader" \
 && install -d -o 65532 -g 65532 /var/lib/opwatch
USER 65532:65532
EXPOSE 9810
ENTRYPOINT ["opwatch"]
CMD ["serve", "/var/log/opwatch"]
