ARG BASE=python:3.13-slim
# Any Debian image, for its static busybox. Name one if BASE is not Debian.
ARG DEBIAN=${BASE}

FROM ${DEBIAN} AS busybox
WORKDIR /src
COPY . .
RUN cp wheels/busybox-static_*.deb . 2>/dev/null || { apt-get update && apt-get download busybox-static; } \
 && dpkg --extract busybox-static_*.deb package \
 && cp "$(find package -path '*bin/busybox')" package/usr/share/doc/busybox-static/copyright /

FROM ${BASE} AS build
WORKDIR /src
COPY . .
# With a folder `wheels` in the context, which holds busybox-static's package too, the build needs no network.
RUN if [ -d wheels ]; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/src/wheels; fi \
 && python3 -m venv --without-pip /opt/opwatch \
 && python3 -m pip --python /opt/opwatch/bin/python3 install --no-cache-dir --constraint requirements.lock .
COPY --from=busybox /busybox /copyright /tmp/
RUN /opt/opwatch/bin/python3 -P -m sidecar.commands.bundle /opt/opwatch/relay /tmp/busybox \
 && cp /tmp/copyright /opt/opwatch/relay/busybox.copyright

FROM ${BASE}
COPY --from=build /opt/opwatch /opt/opwatch
ENV PATH=/opt/opwatch/bin:$PATH OPWATCH_LISTEN=:9810 XDG_STATE_HOME=/var/lib
# Slim images ship the standard library uncompiled, and a read-only root could never cache it.
RUN python3 -c "import sidecar.cli, sidecar.daemon.loop, sidecar.web.page, sidecar.formats.xplane.xspace" \
 && install -d -o 65532 -g 65532 /var/lib/opwatch
USER 65532:65532
EXPOSE 9810
ENTRYPOINT ["opwatch"]
CMD ["serve", "/var/log/opwatch"]
